"""The input of the fault harness, and the action that every input record must get."""

import json
import threading
from contextlib import contextmanager

from confluent_kafka import KafkaException, Producer

from tests.support.fault_audit import RecordId

TRANSACTION_TIMEOUT_SECONDS = 180
PROBE_INTERVAL_SECONDS = 0.2

_INVALID_RECORD = b'{"text": '
_JUDGED_FRACTION = 0.01


class Workload:
    """Produce seeded posts, and collect their expected actions."""

    def __init__(self, cluster, topic, partition_count, text_outcomes, rng):
        """`text_outcomes` maps a text to its action and whether it needs the judge."""
        self.partition_count = partition_count
        self.expected_actions = {}
        self._cluster = cluster
        self._topic = topic
        self._rng = rng
        self._actions = {text: action for text, (action, _) in text_outcomes.items()}
        needs_judge = [is_judged for _, is_judged in text_outcomes.values()]
        fractions = {True: _JUDGED_FRACTION, False: 1 - _JUDGED_FRACTION}
        self._weights = [fractions[value] / needs_judge.count(value) for value in needs_judge]
        self._probe_text = max(zip(self._weights, self._actions, strict=True))[1]

    def generate_texts(self, count):
        return self._rng.choices(list(self._actions), self._weights, k=count)

    def send_posts(self, count):
        """Send posts with repeated ids, invalid records, tombstones and one aborted post."""
        producer = self._cluster.create_transactional_producer()
        producer.begin_transaction()
        self._cluster.send(self._topic, [{"text": self._probe_text}], producer)
        producer.abort_transaction(TRANSACTION_TIMEOUT_SECONDS)
        values = [
            {"id": self._rng.randrange(count), "text": text} for text in self.generate_texts(count)
        ]
        values += [_INVALID_RECORD, None] * (1 + count // 500)
        self._rng.shuffle(values)
        producer.begin_transaction()
        for partition in range(self.partition_count):
            partition_values = values[partition :: self.partition_count]
            self._cluster.send(
                self._topic, partition_values, producer, partition=partition, key="key"
            )
        producer.commit_transaction(TRANSACTION_TIMEOUT_SECONDS)

    @contextmanager
    def send_probes(self):
        """Keep sending posts to every partition, so that a gap in the output is a real pause."""
        stop_event = threading.Event()
        # Short timeouts, so that this producer fails over as soon as the cluster does.
        config = self._cluster.config(
            enable_idempotence=True,
            topic_metadata_refresh_interval_ms=500,
            metadata_max_age_ms=60_000,
            socket_timeout_ms=2000,
            request_timeout_ms=2000,
            socket_connection_setup_timeout_ms=1000,
            retry_backoff_max_ms=200,
        )
        producer = Producer(config | {"log_level": 0})
        value = json.dumps({"text": self._probe_text}).encode()

        def send_until_stopped():
            while not stop_event.wait(PROBE_INTERVAL_SECONDS):
                for partition in range(self.partition_count):
                    try:
                        producer.produce(self._topic, value, partition=partition)
                    except KafkaException:  # the producer's metadata lacks a new partition
                        continue
                producer.poll(0)

        thread = threading.Thread(target=send_until_stopped)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()
            producer.flush(10)

    def collect_expected_actions(self, topic):
        """Add the committed records that `topic` contains now to `expected_actions`."""
        for record in self._cluster.records(topic):
            if record.value() is None:
                continue
            action = None
            generation = 0
            if record.value() != _INVALID_RECORD:
                post = json.loads(record.value())
                action = self._actions[post["text"]]
                generation = post.get("meta", {}).get("generation", 0)
            record_id = RecordId(topic, generation, record.partition(), record.offset())
            self.expected_actions[record_id] = action
