"""Version 10 of Kafka's Metadata API, which adds topic ids. aiokafka stops at version 5."""

from collections.abc import Iterable
from io import BytesIO
from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest, MetadataRequest_v4, MetadataResponse_v4
from aiokafka.protocol.types import (
    AbstractType,
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Schema,
)

_NULL_UUID = bytes(16)
_STRING = CompactString("utf-8")


class _Uuid(AbstractType[bytes]):  # type: ignore[misc]
    @classmethod
    def encode(cls, value: bytes) -> bytes:
        return value

    @classmethod
    def decode(cls, data: BytesIO) -> bytes:
        return data.read(len(_NULL_UUID))


def _build_schema(**fields: Any) -> Schema:
    return Schema(*fields.items(), tagged_fields=())


class _MetadataResponseV10(Response):  # type: ignore[misc]
    API_KEY = MetadataRequest.API_KEY
    API_VERSION = 10
    SCHEMA = _build_schema(
        throttle_time_ms=Int32,
        brokers=CompactArray(_build_schema(node_id=Int32, host=_STRING, port=Int32, rack=_STRING)),
        cluster_id=_STRING,
        controller_id=Int32,
        topics=CompactArray(
            _build_schema(
                error_code=Int16,
                name=_STRING,
                topic_id=_Uuid,
                is_internal=Boolean,
                partitions=CompactArray(
                    _build_schema(
                        error_code=Int16,
                        partition=Int32,
                        leader=Int32,
                        leader_epoch=Int32,
                        replicas=CompactArray(Int32),
                        isr=CompactArray(Int32),
                        offline_replicas=CompactArray(Int32),
                    )
                ),
                topic_authorized_operations=Int32,
            )
        ),
        cluster_authorized_operations=Int32,
    )


class _MetadataRequestV10(RequestStruct):  # type: ignore[misc]
    API_KEY = MetadataRequest.API_KEY
    API_VERSION = 10
    RESPONSE_TYPE = _MetadataResponseV10
    SCHEMA = _build_schema(
        topics=CompactArray(_build_schema(topic_id=_Uuid, name=_STRING)),
        allow_auto_topic_creation=Boolean,
        include_cluster_authorized_operations=Boolean,
        include_topic_authorized_operations=Boolean,
    )


class TopicMetadataRequest(Request[MetadataRequest_v4 | _MetadataRequestV10]):  # type: ignore[misc]
    """Request metadata without creating topics. Brokers before Kafka 2.8 get version 4."""

    API_KEY = MetadataRequest.API_KEY

    def __init__(self, topics: Iterable[str] | None) -> None:
        """Request `topics`, or all topics if it is None."""
        self._topics = None if topics is None else list(topics)

    def build(self, request_struct_class: type) -> Any:
        """Return the request in the version that the connection negotiated."""
        if request_struct_class is MetadataRequest_v4:
            return MetadataRequest_v4(topics=self._topics, allow_auto_topic_creation=False)
        topics = None
        if self._topics is not None:
            topics = [(_NULL_UUID, name) for name in self._topics]
        return _MetadataRequestV10(
            topics=topics,
            allow_auto_topic_creation=False,
            include_cluster_authorized_operations=False,
            include_topic_authorized_operations=False,
        )


def split_topic_ids(response: Any) -> tuple[MetadataResponse_v4, dict[str, str]]:
    """Return `response` as version 4, which aiokafka reads, and its hexadecimal topic ids."""
    if not isinstance(response, _MetadataResponseV10):
        return response, {}
    topics = []
    topic_ids = {}
    for error_code, name, topic_id, is_internal, partitions, _ in response.topics:
        partitions_v4 = [
            (partition_error_code, partition, leader, replicas, isr)
            for partition_error_code, partition, leader, _, replicas, isr, _ in partitions
        ]
        topics.append((error_code, name, is_internal, partitions_v4))
        if topic_id != _NULL_UUID:
            topic_ids[name] = topic_id.hex()
    response_v4 = MetadataResponse_v4(
        throttle_time_ms=response.throttle_time_ms,
        brokers=response.brokers,
        cluster_id=response.cluster_id,
        controller_id=response.controller_id,
        topics=topics,
    )
    return response_v4, topic_ids
