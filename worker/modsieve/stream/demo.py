"""Sends sample posts through the real worker, on librdkafka's in-process broker."""

import asyncio
from collections import defaultdict
from typing import Any

import confluent_kafka
import orjson

from modsieve.engine.host import EngineHost, PolicySource
from modsieve.stream.clients import open_producer
from modsieve.stream.ranges import Bounds, open_reader
from modsieve.stream.settings import Settings
from modsieve.stream.worker import Worker

SAMPLE_POSTS = (
    "Just pulled my first sourdough out of the oven and it actually rose 🍞",
    "Does anyone know if the night bus still stops at the old library?",
    "Our neighbours are Muslim and they brought round the best baklava for Eid.",
    "That last hill nearly killed me, but I finished the half marathon!",
    "I hate Mondays, and I hate this printer even more.",
    "Holy shit, that was the best gig I have ever been to.",
    "@sam you are a pathetic idiot and nobody can stand you.",
    "you are such a st*pid l0ser, go away",
    "Show your face here again and I will break your legs.",
    "Immigrants are vermin and should be driven out of this country.",
    "Women are just too emotional to be trusted with anything important.",
    'Saying "gay people are disgusting" is bigotry, and it has no place here.',
)
_NOT_A_POST = b'{"event": "like", "post": 7}'


async def run_demo(source: PolicySource) -> dict[str, list[Any]]:
    """Return the JSON records that the worker published, by topic."""
    cluster = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = cluster.list_topics(timeout=10).brokers.values()
    # The environment is not read, because it may point at a real cluster.
    settings = Settings.model_construct(bootstrap_servers=(f"{broker.host}:{broker.port}",))
    for topic in (*settings.input_topic, *settings.output_topics):
        cluster.list_topics(topic, timeout=10)  # the embedded broker creates it on request
    values = [orjson.dumps({"id": index, "text": text}) for index, text in enumerate(SAMPLE_POSTS)]
    values.append(_NOT_A_POST)
    async with open_producer(settings) as producer:
        for value in values:
            await producer.send_and_wait(settings.input_topic[0], value)

    worker = Worker(settings, EngineHost(source))
    worker_task = asyncio.create_task(worker.run())
    while not worker_task.done():
        if worker.finished_record_count >= len(values):
            worker.stop()
        await asyncio.wait([worker_task], timeout=0.05)
    worker_task.result()
    return await _read_output_topics(settings)


async def _read_output_topics(settings: Settings) -> dict[str, list[Any]]:
    values_by_topic: dict[str, list[Any]] = defaultdict(list)
    async with open_reader(settings) as reader:
        for topic in settings.output_topics:
            async for records in reader.read_batches(await reader.resolve_range(topic, Bounds())):
                values_by_topic[topic] += [orjson.loads(record.value) for record in records]
    return values_by_topic
