"""Set up and inspect topics through librdkafka, a client that the worker does not use."""

import base64
import json
import time
import uuid
from dataclasses import dataclass
from functools import cached_property, partial

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

TIMEOUT = 60
EAGER_COMPACTION = {
    "cleanup_policy": "compact",
    "segment_ms": 1,
    "min_cleanable_dirty_ratio": 0,
    "delete_retention_ms": 0,
}

_REQUEST_TIMEOUT_SECONDS = 10
_MAX_QUEUED_RECORDS = 50_000


def wait_until(condition, description="the condition", timeout=TIMEOUT, poll_interval=0.05):
    """Call `condition` every `poll_interval` seconds, and return its first truthy result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {description}")
        time.sleep(poll_interval)
    return result


def _to_dotted_names(options):
    return {name.replace("_", "."): value for name, value in options.items()}


@dataclass(frozen=True)
class Topics:
    """The servers, group and topics of one worker group. The field names are settings."""

    bootstrap_servers: str
    group_id: str
    input_topic: str
    output_topic: str
    review_topic: str
    dead_letter_topic: str

    def env(self, **settings):
        """Return these fields and `settings` as environment variables."""
        values = vars(self) | settings
        return {f"MODSIEVE_{name.upper()}": str(value) for name, value in values.items()}


class Kafka:
    """A test client. In keyword options for librdkafka or a topic, underscores become dots."""

    def __init__(self, bootstrap):
        self.bootstrap = bootstrap

    def config(self, **options):
        defaults = {
            "bootstrap_servers": self.bootstrap,
            "reconnect_backoff_max_ms": 500,
            "allow_auto_create_topics": False,
        }
        return {"log_level": 2, **_to_dotted_names(defaults | options)}

    @cached_property
    def admin(self):
        return AdminClient(self.config())

    @cached_property
    def producer(self):
        return Producer(self.config(enable_idempotence=True, message_max_bytes=100_000_000))

    def consumer(self, group_id, **options):
        return Consumer(
            self.config(
                group_id=group_id, enable_auto_commit=False, fetch_wait_max_ms=10, **options
            )
        )

    def create_transactional_producer(self, transactional_id=None):
        """Return a producer, after fencing any earlier one and aborting its transaction."""
        producer = Producer(self.config(transactional_id=transactional_id or uuid.uuid4().hex))
        producer.init_transactions(3 * TIMEOUT)
        return producer

    def disconnect(self):
        """Discard the cached clients."""
        for name in ("admin", "producer"):
            vars(self).pop(name, None)

    def create_topics(self, *names, partitions=1, **config):
        topic_config = {name: str(value) for name, value in _to_dotted_names(config).items()}

        def create_topic(name):
            futures = self.admin.create_topics([NewTopic(name, partitions, config=topic_config)])
            error = futures[name].exception(_REQUEST_TIMEOUT_SECONDS)
            # An earlier attempt may have succeeded although its response was lost.
            if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise error

        for name in names:
            self.call_with_retries(partial(create_topic, name))
        for name in names:
            self._wait_for_partitions(name, partitions)

    def add_partitions(self, topic, total_count):
        self.admin.create_partitions([NewPartitions(topic, total_count)])[topic].result(TIMEOUT)
        self._wait_for_partitions(topic, total_count)

    def configure(self, topic, **config):
        entries = [
            ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
            for name, value in _to_dotted_names(config).items()
        ]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        self.call_with_retries(
            lambda: self.admin.incremental_alter_configs([resource])[resource].result(TIMEOUT)
        )

    def delete_topic(self, name):
        self.admin.delete_topics([name])[name].result(TIMEOUT)
        wait_until(lambda: not self.describe_partitions(name), f"the deletion of {name}")

    def delete_records(self, topic, end_offset, partition=0):
        """Delete a partition's records before `end_offset`, as retention does."""
        futures = self.admin.delete_records([TopicPartition(topic, partition, end_offset)])
        for future in futures.values():
            future.result(TIMEOUT)

    def topics(self, partitions=1, **input_config):
        """Create an input topic and the three output topics, with unique names."""
        group_id = f"test-{uuid.uuid4().hex[:8]}"
        input_topic = f"{group_id}-posts"
        output_topics = [f"{group_id}-{suffix}" for suffix in ("verdicts", "review", "dead")]
        self.create_topics(input_topic, partitions=partitions, **input_config)
        self.create_topics(*output_topics, partitions=min(partitions, 2))
        return Topics(self.bootstrap, group_id, input_topic, *output_topics)

    def describe_partitions(self, topic):
        """Return the metadata of a topic's partitions by number; empty if the topic is missing."""
        metadata = self.call_with_retries(
            lambda: self.admin.list_topics(topic, timeout=_REQUEST_TIMEOUT_SECONDS)
        )
        return metadata.topics[topic].partitions

    def get_topic_id(self, topic):
        """Return the topic's id in hexadecimal."""

        def request_id():
            futures = self.admin.describe_topics(TopicCollection([topic]))
            return futures[topic].result(_REQUEST_TIMEOUT_SECONDS).topic_id

        return base64.b64decode(f"{self.call_with_retries(request_id)}==").hex()

    def describe_group(self, group_id):
        def request_description():
            futures = self.admin.describe_consumer_groups([group_id])
            return futures[group_id].result(_REQUEST_TIMEOUT_SECONDS)

        return self.call_with_retries(request_description)

    def partitions(self, topic):
        return [TopicPartition(topic, number) for number in sorted(self.describe_partitions(topic))]

    def send(self, topic, values, producer=None, **options):
        """Produce `values` and wait for delivery. Values other than bytes and None become JSON.

        `options` are those of `Producer.produce`, such as key, partition and headers.
        """
        if producer is None:
            producer = self.producer
        delivery_errors = []

        def on_delivery(error, _):
            if error:
                delivery_errors.append(error)

        for value in values:
            data = value if isinstance(value, bytes | None) else json.dumps(value).encode()
            producer.produce(topic, data, on_delivery=on_delivery, **options)
            if len(producer) > _MAX_QUEUED_RECORDS:
                producer.flush(TIMEOUT)
        if producer.flush(TIMEOUT) or delivery_errors:
            raise RuntimeError(f"could not write to {topic}: {delivery_errors[:1]}")

    def write_emptied_marker(self, topic, leader, value):
        """Write a transaction marker, then `value` repeatedly until compaction empties the marker.

        `topic` has one partition and `EAGER_COMPACTION`, and `leader` is its `BrokerProcess`.
        """
        (start_offset,) = self.get_end_offsets(topic)
        transactional_id = uuid.uuid4().hex
        producer = self.create_transactional_producer(transactional_id)
        producer.begin_transaction()
        self.send(topic, [b"aborted"], producer, key="aborted")
        # Compaction keeps an empty batch for a marker that is the only record of a producer epoch.
        self.create_transactional_producer(transactional_id)

        def is_marker_emptied():
            self.send(topic, [value], key=uuid.uuid4().hex)
            return leader.has_empty_control_batch(topic, start_offset)

        wait_until(is_marker_emptied, "compaction", poll_interval=0.2)

    def records(self, topic):
        """Return every committed record that is in the topic now."""
        unfinished = set(self.describe_partitions(topic))
        consumer = self.consumer("reader", enable_partition_eof=True)
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unfinished])
        records = []
        while unfinished:
            record = consumer.poll(TIMEOUT)
            if record is None:
                raise TimeoutError(f"could not read {topic}")
            if not record.error():
                records.append(record)
            elif record.error().code() == KafkaError._PARTITION_EOF:
                unfinished.discard(record.partition())
        consumer.close()
        return records

    def read(self, topic, at_least=0, timeout=TIMEOUT):
        """Wait until the topic has `at_least` records, and return its values parsed as JSON."""
        description = f"{at_least} records in {topic}"
        wait_until(lambda: sum(self.get_end_offsets(topic)) >= at_least, description, timeout)
        return [json.loads(record.value()) for record in self.records(topic)]

    def get_end_offsets(self, topic):
        """Return the high watermark of every partition."""

        def request_offsets():
            request = dict.fromkeys(self.partitions(topic), OffsetSpec.latest())
            futures = self.admin.list_offsets(request)
            return [futures[key].result(_REQUEST_TIMEOUT_SECONDS).offset for key in request]

        return self.call_with_retries(request_offsets)

    def describe_offsets(self, group_id, topic):
        """Return the group's offset and metadata in every partition, ordered by partition."""

        def request_offsets():
            request = ConsumerGroupTopicPartitions(group_id, self.partitions(topic))
            futures = self.admin.list_consumer_group_offsets([request])
            partitions = futures[group_id].result(_REQUEST_TIMEOUT_SECONDS).topic_partitions
            return sorted(partitions, key=lambda partition: partition.partition)

        return self.call_with_retries(request_offsets)

    def get_committed_offsets(self, group_id, topic):
        """Return the group's offset in every partition, or 0 where it has none."""
        return [max(partition.offset, 0) for partition in self.describe_offsets(group_id, topic)]

    def get_lag(self, topics):
        end_offsets = self.get_end_offsets(topics.input_topic)
        return sum(end_offsets) - sum(
            self.get_committed_offsets(topics.group_id, topics.input_topic)
        )

    def wait_for_commit(self, topics, timeout=TIMEOUT):
        wait_until(lambda: self.get_lag(topics) == 0, "the group's lag to reach zero", timeout, 0.1)

    def call_with_retries(self, function):
        """Call `function`, retrying with a new admin client after a Kafka error or a timeout.

        After a pause or a restart, leaders and coordinators are unavailable for a while, and
        librdkafka can lose a request that it sent in that time.
        """
        deadline = time.monotonic() + 3 * TIMEOUT
        while True:
            try:
                return function()
            except (KafkaException, TimeoutError):
                if time.monotonic() > deadline:
                    raise
                vars(self).pop("admin", None)
                time.sleep(0.2)

    def _wait_for_partitions(self, topic, count):
        wait_until(lambda: len(self.describe_partitions(topic)) == count, topic, poll_interval=0.01)
