"""Choose the offset at which a newly assigned partition starts.

A committed offset alone cannot show that its topic was recreated, and a missing one cannot show
that its partition was added after the group started. So every commit stores a `TopicState` as its
offset metadata.
"""

import asyncio
from collections.abc import Callable

import structlog
from aiokafka import TopicPartition
from aiokafka.structs import OffsetAndMetadata
from pydantic import BaseModel, ValidationError

from modsieve.stream.aiokafka_patches import PatchedConsumer
from modsieve.stream.clients import broker_timeout
from modsieve.stream.metrics import ResetReason, WorkerMetrics
from modsieve.stream.settings import Settings

_METADATA_RETRY_SECONDS = 0.5

log = structlog.get_logger()


class TopicState(BaseModel, frozen=True):
    """The topic that a group's offsets refer to."""

    cluster_id: str | None
    topic_id: str | None
    initial_partition_count: int
    """`start_from` applies to partitions below this number. Others start at their beginning."""

    def is_replaced_by(self, cluster_id: str | None, topic_id: str | None) -> bool:
        """Return whether the ids belong to a recreated topic.

        A mirror in another cluster also has another topic id, but its offsets are translated.
        """
        if self.topic_id is None or topic_id is None:
            return False
        return cluster_id == self.cluster_id and topic_id != self.topic_id


class PartitionPositioner:
    """Seek assigned partitions to their start offsets, and detect recreated topics."""

    def __init__(
        self, consumer: PatchedConsumer, settings: Settings, metrics: WorkerMetrics
    ) -> None:
        self._consumer = consumer
        self._settings = settings
        self._metrics = metrics
        # Kept across assignments. Kafka deletes a group's offsets with their topic, so this may be
        # the only evidence that a topic was recreated.
        self._topic_states: dict[str, TopicState] = {}
        self._seek_tasks: dict[str, asyncio.Task[None]] = {}

    def start_seeking(
        self, partitions: set[TopicPartition], on_seek: Callable[[TopicPartition, int], None]
    ) -> None:
        """Pause a new assignment, and resume its partitions once they are at their start offsets.

        The lookups run in tasks, because aiokafka sends no heartbeats during a rebalance callback.

        Args:
            partitions: All assigned partitions.
            on_seek: Called with every partition and its start offset.
        """
        for partition in partitions:
            self._consumer.seek(partition, 0)  # prevents aiokafka's lookup; never fetched
        self._consumer.pause(*partitions)
        for topic in self._settings.input_topic:
            topic_partitions = {partition for partition in partitions if partition.topic == topic}
            seek = self._seek_topic(topic, topic_partitions, on_seek)
            self._seek_tasks[topic] = asyncio.create_task(seek)

    def stop_seeking(self) -> None:
        """Cancel the lookups for an assignment that has ended."""
        for task in self._seek_tasks.values():
            task.cancel()
        self._seek_tasks.clear()

    def check_topics(self) -> bool:
        """Request a rebalance if an input topic was recreated, and return whether one was.

        Raises:
            WorkerError: If a start offset lookup has failed.
        """
        for topic, task in self._seek_tasks.items():
            if not task.done():
                continue
            task.result()
            if self._topic_states[topic].is_replaced_by(
                self._consumer.get_cluster_id(), self._consumer.get_topic_id(topic)
            ):
                log.warning("topic_recreated", topic=topic, effect="it is read from the start")
                self.stop_seeking()
                self._consumer.pause(*self._consumer.assignment())
                self._consumer.request_rebalance()
                return True
        return False

    def attach_topic_states(
        self, offsets: dict[TopicPartition, int]
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """Return `offsets` with the metadata to commit."""
        metadata = {topic: state.model_dump_json() for topic, state in self._topic_states.items()}
        return {
            partition: OffsetAndMetadata(offset, metadata[partition.topic])
            for partition, offset in offsets.items()
        }

    def report_reset(self, partition: TopicPartition, offset: int, reason: ResetReason) -> None:
        """Count and log a partition that continues from an offset that it has not committed."""
        self._metrics.offset_resets.labels(reason).inc()
        log.warning("offset_reset", **partition._asdict(), offset=offset, reason=reason)

    async def _seek_topic(
        self,
        topic: str,
        partitions: set[TopicPartition],
        on_seek: Callable[[TopicPartition, int], None],
    ) -> None:
        consumer = self._consumer
        all_partitions = await self._wait_for_partitions(topic, partitions)
        topic_id = consumer.get_topic_id(topic)  # before an `await` can update the metadata
        async with broker_timeout(self._settings, f"provide the start offsets of `{topic}`"):
            committed = await consumer.fetch_committed_offsets(all_partitions)
            state = self._derive_topic_state(topic, topic_id, all_partitions, committed)
            self._topic_states[topic] = state
            for partition in sorted(partitions):
                offset = await self._find_start_offset(partition, state, committed.get(partition))
                consumer.seek(partition, offset)
                consumer.resume(partition)
                on_seek(partition, offset)

    async def _wait_for_partitions(
        self, topic: str, required_partitions: set[TopicPartition]
    ) -> list[TopicPartition]:
        """Return all partitions of `topic`, from fresh metadata that has `required_partitions`.

        There is no timeout, because the watchdog reports a missing topic or an unresponsive broker.
        """
        while True:
            if await self._consumer.refresh_metadata():
                numbers = self._consumer.partitions_for_topic(topic) or ()
                partitions = [TopicPartition(topic, number) for number in numbers]
                if partitions and required_partitions.issubset(partitions):
                    return partitions
            await asyncio.sleep(_METADATA_RETRY_SECONDS)

    def _derive_topic_state(
        self,
        topic: str,
        topic_id: str | None,
        all_partitions: list[TopicPartition],
        committed: dict[TopicPartition, OffsetAndMetadata],
    ) -> TopicState:
        cluster_id = self._consumer.get_cluster_id()
        earlier_states = [_parse_state(entry) for entry in committed.values()]
        earlier_states.append(self._topic_states.get(topic))
        initial_counts = [
            0 if state.is_replaced_by(cluster_id, topic_id) else state.initial_partition_count
            for state in earlier_states
            if state is not None
        ]
        # Offsets that another tool committed have no state, but show which partitions existed.
        default_count = 1 + max(partition.partition for partition in committed or all_partitions)
        return TopicState(
            cluster_id=cluster_id,
            topic_id=topic_id,
            initial_partition_count=min(initial_counts, default=default_count),
        )

    async def _find_start_offset(
        self, partition: TopicPartition, state: TopicState, committed: OffsetAndMetadata | None
    ) -> int:
        reason: ResetReason = "no_offset"
        if committed is not None:
            committed_state = _parse_state(committed)
            if not committed_state or not committed_state.is_replaced_by(
                state.cluster_id, state.topic_id
            ):
                return int(committed.offset)
            reason = "topic_recreated"
        list_offsets = self._consumer.beginning_offsets
        is_initial_partition = partition.partition < state.initial_partition_count
        if is_initial_partition and self._settings.start_from == "latest":
            list_offsets = self._consumer.end_offsets
        offset: int = (await list_offsets([partition]))[partition]
        self.report_reset(partition, offset, reason)
        return offset


def _parse_state(committed: OffsetAndMetadata) -> TopicState | None:
    try:
        return TopicState.model_validate_json(committed.metadata or "")
    except ValidationError:
        return None
