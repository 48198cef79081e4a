"""Run two workers on a three-broker cluster, inject seeded faults, and audit the output."""

import json
import math
import os
import random
import signal
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from confluent_kafka import ConsumerGroupState

import modsieve
from modsieve.stream.demo import SAMPLE_POSTS
from tests.support.fault_audit import AuditResult, audit_outputs, measure_longest_pause
from tests.support.fault_workload import (
    PROBE_INTERVAL_SECONDS,
    TRANSACTION_TIMEOUT_SECONDS,
    Workload,
)
from tests.support.kafka_client import EAGER_COMPACTION, Kafka, wait_until
from tests.support.kafka_worker import FAKE_MODELS_PROGRAM, WORKER_PROGRAM, WorkerProcess

# Every fault is a method of `FaultHarness`.
BROKER_FAULTS = (
    "kill_leader",
    "freeze_leader",
    "kill_coordinator",
    "freeze_coordinator",
    "restart_brokers",
)
FAULTS = (
    *BROKER_FAULTS,
    "kill_worker",
    "stop_worker",
    "add_worker",
    "freeze_worker",
    "kill_frontend",
    "kill_engine",
    "refuse_writes",
    "add_partition",
    "recreate_topic",
    "hang_transaction",
    "compact_transactions",
)
MAX_PAUSE_SECONDS = 20

_WORKER_COUNT = 2
_INITIAL_PARTITION_COUNT = 4
_TIMEOUT_SECONDS = 240
_SESSION_TIMEOUT_SECONDS = 6
# Some of these are borderline, so that a policy with a judge uses it.
_TEXTS = (
    *SAMPLE_POSTS,
    "People like that always end up causing trouble around here.",
    "Go back to where you came from.",
    "I could strangle whoever designed this form.",
    "Nobody asked for your opinion, genius.",
)
_FAKE_MODEL_OUTCOMES = {
    "fine": ("allow", False),
    "RUDE": ("review", False),
    "SLOW UNCERTAIN": ("allow", True),
    "SLOW UNCERTAIN RUDE": ("review", True),
}


@dataclass
class HarnessResult:
    audit: AuditResult
    fault_counts: Counter
    faults_under_load: int
    exit_counts: Counter
    """Worker exits, by error code or signal."""
    exits_during_broker_faults: int
    longest_pause_seconds: dict
    """By fault: the longest gap between the verdicts of any one input partition."""

    @property
    def longest_broker_pause_seconds(self):
        return max(self.longest_pause_seconds.get(name, 0) for name in BROKER_FAULTS)

    @property
    def has_passed(self):
        return (
            self.audit.is_clean
            and not self.exits_during_broker_faults
            and self.longest_broker_pause_seconds <= MAX_PAUSE_SECONDS
        )


def _classify_texts(policy):
    """Return every text's action and whether it needs the judge, computed without Kafka."""
    verdicts = modsieve.Moderator.load(policy).classify(_TEXTS)
    return {
        text: (verdict.action, any(label.stage == "judge" for label in verdict.labels.values()))
        for text, verdict in zip(_TEXTS, verdicts, strict=True)
    }


class FaultHarness:
    """The workers use `--start-from latest`, under which a forgotten offset loses posts."""

    def __init__(self, cluster, policy, seed, processes=2):
        """With `policy=None` the workers use fake models."""
        self._cluster = cluster
        self._policy = policy
        self._processes = processes
        self._rng = random.Random(seed)
        self._topics = topics = cluster.topics(_INITIAL_PARTITION_COUNT)
        cluster.configure(topics.output_topic, message_timestamp_type="LogAppendTime")
        self._recreated_topic = f"{topics.group_id}-recreated"
        self._compacted_topic = f"{topics.group_id}-compacted"
        self._input_topics = (topics.input_topic, self._recreated_topic, self._compacted_topic)
        cluster.create_topics(self._recreated_topic)
        cluster.create_topics(self._compacted_topic, **EAGER_COMPACTION)
        outcomes = _classify_texts(policy) if policy else _FAKE_MODEL_OUTCOMES
        self._workload = Workload(
            cluster, topics.input_topic, _INITIAL_PARTITION_COUNT, outcomes, random.Random(seed)
        )
        self._generation = 0
        self._workers = []
        self._exit_counts = Counter()
        self._exit_stack = ExitStack()

    def run_faults(self, post_count, fault_count, fault_names=FAULTS):
        """Inject `fault_count` faults in shuffled rounds of `fault_names`, under load."""
        plan = []
        while len(plan) < fault_count:
            plan += self._rng.sample(fault_names, len(fault_names))
        plan = plan[:fault_count]
        intervals = []
        faults_under_load = 0
        exits_during_broker_faults = 0
        with self._exit_stack:
            self._wait_for_stable_group()
            self._wait_until(self._has_initial_offsets, "the initial offsets to be committed")
            with self._workload.send_probes():
                for name in plan:
                    lag = self._apply_load(math.ceil(post_count / fault_count))
                    if lag:
                        faults_under_load += 1
                    print(f"{time.strftime('%X')} {name}, lag {lag}", file=sys.stderr, flush=True)
                    exit_count = self._exit_counts.total()
                    start_time = time.time()
                    getattr(self, name)()
                    self._wait_for_stable_group()
                    self._wait_for_commits(self._get_probe_offsets())
                    intervals.append((name, start_time, time.time()))
                    if name in BROKER_FAULTS:
                        exits_during_broker_faults += self._exit_counts.total() - exit_count
            for topic in self._input_topics:
                self._wait_for_zero_lag(topic)
            for worker in self._workers:
                worker.stop()
        audit, longest_pauses = self._audit_run(intervals)
        return HarnessResult(
            audit=audit,
            fault_counts=Counter(plan),
            faults_under_load=faults_under_load,
            exit_counts=self._exit_counts,
            exits_during_broker_faults=exits_during_broker_faults,
            longest_pause_seconds=longest_pauses,
        )

    def kill_leader(self):
        self._kill_broker(self._choose_leader())

    def freeze_leader(self):
        self._freeze_broker(self._choose_leader())

    def kill_coordinator(self):
        self._kill_broker(self._cluster.find_coordinator(self._topics.group_id))

    def freeze_coordinator(self):
        self._freeze_broker(self._cluster.find_coordinator(self._topics.group_id))

    def restart_brokers(self):
        """Do a rolling restart."""
        for node in self._cluster.nodes.values():
            node.stop()
            node.start()
            self._cluster.wait_until_replicated()

    def kill_worker(self):
        worker = self._choose_worker()
        worker.signal_all_processes(signal.SIGKILL)
        worker.wait_for_all_processes()

    def stop_worker(self):
        self._choose_worker().stop()

    def add_worker(self):
        worker = self._start_worker()
        worker.wait_for(worker.is_ready, "joining the group")
        self._workload.send_posts(100)
        worker.stop()

    def freeze_worker(self):
        with self._freeze_workers([self._choose_worker()]):
            self._wait_until(
                lambda: self._is_group_stable(_WORKER_COUNT - 1), "the frozen worker's eviction"
            )

    def kill_frontend(self):
        worker = self._choose_worker()
        os.kill(self._rng.choice(worker.get_frontend_pids()), signal.SIGKILL)
        worker.wait_for_all_processes()

    def kill_engine(self):
        worker = self._choose_worker()
        worker.process.kill()
        worker.wait_for_all_processes()

    def refuse_writes(self):
        topic = self._rng.choice([self._topics.output_topic, self._topics.review_topic])
        self._cluster.configure(topic, max_message_bytes=100)

        def has_worker_exited():
            self._workload.send_posts(50)
            return any(worker.process.poll() for worker in self._workers)

        wait_until(has_worker_exited, "a worker to exit", _TIMEOUT_SECONDS, 0.5)
        self._cluster.configure(topic, max_message_bytes=1 << 20)

    def add_partition(self):
        """Add a partition, and write to it before the workers can notice it."""
        with self._freeze_workers(self._workers):
            partition_count = self._workload.partition_count + 1
            self._cluster.add_partitions(self._topics.input_topic, partition_count)
            self._workload.partition_count = partition_count
            self._workload.send_posts(100)

    def recreate_topic(self):
        """Recreate an input topic, and refill it past the frozen workers' position."""
        topic = self._recreated_topic
        for should_recreate in (False, True):
            self._workload.collect_expected_actions(topic)
            with self._freeze_workers(self._workers):
                (end_offset,) = self._cluster.get_end_offsets(topic)
                post_count = 20
                if should_recreate:
                    self._cluster.delete_topic(topic)
                    self._cluster.create_topics(topic)
                    self._generation += 1
                    post_count += end_offset
                meta = {"generation": self._generation}
                posts = [
                    {"id": f"{self._generation}-{end_offset + index}", "text": text, "meta": meta}
                    for index, text in enumerate(self._workload.generate_texts(post_count))
                ]
                self._cluster.disconnect()  # the cached producer has the old topic's sequence
                self._cluster.send(topic, posts)
            self._wait_for_zero_lag(topic)

    def hang_transaction(self):
        """Keep a transaction open until the workers report the records behind it."""
        producer = self._cluster.create_transactional_producer()
        producer.begin_transaction()
        (text,) = self._workload.generate_texts(1)
        self._cluster.send(self._topics.input_topic, [{"text": text}], producer, partition=0)
        self._workload.send_posts(100 * self._workload.partition_count)

        def is_reported():
            name = "modsieve_uncommitted_transaction_records"
            return any(worker.get_metric(name, partition="0") >= 100 for worker in self._workers)

        self._wait_until(is_reported, "the open transaction to be reported")
        producer.abort_transaction(TRANSACTION_TIMEOUT_SECONDS)

    def compact_transactions(self):
        """Have compaction empty a transaction marker before the workers read it."""
        with self._freeze_workers(self._workers):
            time.sleep(0.3)  # fetches in flight must return before the marker is written
            leader = self._cluster.find_leader(self._compacted_topic, 0)
            (text,) = self._workload.generate_texts(1)
            self._cluster.write_emptied_marker(self._compacted_topic, leader, {"text": text})
        self._wait_for_zero_lag(self._compacted_topic)

    def _choose_leader(self):
        topic = self._rng.choice([self._topics.input_topic, self._topics.output_topic])
        return self._cluster.find_leader(topic, 0)

    def _kill_broker(self, node):
        probe_offsets = self._get_probe_offsets(delay_seconds=2)
        node.stop(signal.SIGKILL)
        self._wait_for_failover(node, probe_offsets)
        node.start()
        self._cluster.wait_until_replicated()

    def _freeze_broker(self, node):
        probe_offsets = self._get_probe_offsets(delay_seconds=2)
        node.pause()
        try:
            self._wait_for_failover(node, probe_offsets)
        finally:
            node.resume()
        self._cluster.wait_until_replicated()

    def _wait_for_failover(self, failed_node, probe_offsets):
        """Wait for output and commits to resume while `failed_node` is still down."""
        nodes = [node for node in self._cluster.nodes.values() if node is not failed_node]
        client = Kafka(",".join(node.listeners["PLAINTEXT"] for node in nodes))
        self._wait_for_commits(probe_offsets, client)
        self._cluster.disconnect()

    def _get_probe_offsets(self, delay_seconds=0):
        """Return the offset that every partition's probes reach after `delay_seconds`."""
        probe_count = 1 + round(delay_seconds / PROBE_INTERVAL_SECONDS)
        return [
            offset + probe_count
            for offset in self._cluster.get_end_offsets(self._topics.input_topic)
        ]

    def _wait_for_commits(self, expected_offsets, client=None):
        client = client or self._cluster

        def has_committed():
            offsets = client.get_committed_offsets(self._topics.group_id, self._topics.input_topic)
            pairs = zip(offsets, expected_offsets, strict=False)
            return all(offset >= expected_offset for offset, expected_offset in pairs)

        self._wait_until(has_committed, f"offsets {expected_offsets} to be committed")

    def _wait_for_zero_lag(self, topic):
        """Wait until the group has committed the end offsets of the topic's current instance."""

        def has_zero_lag():
            is_at_end = self._cluster.get_committed_offsets(
                self._topics.group_id, topic
            ) == self._cluster.get_end_offsets(topic)
            if not is_at_end or topic != self._recreated_topic:
                return is_at_end
            (partition,) = self._cluster.describe_offsets(self._topics.group_id, topic)
            return self._cluster.get_topic_id(topic) in partition.metadata

        self._wait_until(has_zero_lag, f"zero lag in {topic}")

    def _has_initial_offsets(self):
        return all(
            partition.offset >= 0
            for topic in self._input_topics
            for partition in self._cluster.describe_offsets(self._topics.group_id, topic)
        )

    def _apply_load(self, post_count):
        """Send posts, and return the group's lag shortly after the workers have received them."""
        self._workload.send_posts(post_count)
        time.sleep(self._rng.uniform(0, 0.3))
        return self._cluster.get_lag(self._topics)

    def _choose_worker(self):
        return self._rng.choice(self._workers)

    def _start_worker(self):
        worker = WorkerProcess(
            self._topics,
            WORKER_PROGRAM if self._policy else FAKE_MODELS_PROGRAM,
            policy=self._policy or "",
            input_topic=",".join(self._input_topics),
            start_from="latest",
            threads=1,
            processes=self._processes,
            session_timeout_seconds=_SESSION_TIMEOUT_SECONDS,
        )
        return self._exit_stack.enter_context(worker)

    @contextmanager
    def _freeze_workers(self, workers):
        frozen_workers = list(workers)
        for worker in frozen_workers:
            worker.signal_all_processes(signal.SIGSTOP)
        try:
            yield
        finally:
            for worker in frozen_workers:
                worker.signal_all_processes(signal.SIGCONT)

    def _replace_exited_workers(self):
        """Restart workers as Kubernetes would, and count the reasons for their exits."""
        for worker in list(self._workers):
            status = worker.process.poll()
            if status is None:
                continue
            self._workers.remove(worker)
            stop_events = worker.get_log_events("stopped")
            if status < 0:
                reason = signal.Signals(-status).name
            elif stop_events:
                reason = stop_events[-1].get("code", "drained")
            else:
                reason = "internal_error"
            self._exit_counts[reason] += 1
            if reason == "internal_error" or self._exit_counts.total() > 1000:
                raise RuntimeError(f"a worker crashed:\n{worker.read_log()[-3000:]}")
        while len(self._workers) < _WORKER_COUNT:
            self._workers.append(self._start_worker())

    def _wait_until(self, condition, description):
        def check_condition():
            self._replace_exited_workers()
            return condition()

        try:
            wait_until(check_condition, description, _TIMEOUT_SECONDS, 0.25)
        except TimeoutError as error:
            for worker in self._workers:
                error.add_note(worker.read_log()[-3000:])
            raise

    def _is_group_stable(self, worker_count):
        group = self._cluster.describe_group(self._topics.group_id)
        is_complete = len(group.members) == worker_count * self._processes
        return is_complete and group.state == ConsumerGroupState.STABLE

    def _wait_for_stable_group(self):
        def is_stable():
            are_ready = all(worker.is_ready() for worker in self._workers)
            return are_ready and self._is_group_stable(_WORKER_COUNT)

        self._wait_until(is_stable, "a stable group")

    def _audit_run(self, intervals):
        """Return the `AuditResult`, and the longest pause in seconds for every fault name."""
        for topic in self._input_topics:
            self._workload.collect_expected_actions(topic)
        verdicts = []
        timestamps_by_partition = defaultdict(list)
        for record in self._cluster.records(self._topics.output_topic):
            verdict = json.loads(record.value())
            verdicts.append(verdict)
            if verdict["source"]["topic"] == self._topics.input_topic:
                _, timestamp_ms = record.timestamp()
                timestamps_by_partition[verdict["source"]["partition"]].append(timestamp_ms / 1000)
        for timestamps in timestamps_by_partition.values():
            timestamps.sort()
        longest_pauses = {}
        for name, start_time, end_time in intervals:
            pause = measure_longest_pause(timestamps_by_partition, start_time, end_time)
            longest_pauses[name] = max(longest_pauses.get(name, 0), round(pause, 1))
        audit = audit_outputs(
            self._workload.expected_actions,
            verdicts,
            self._cluster.read(self._topics.review_topic),
            self._cluster.read(self._topics.dead_letter_topic),
        )
        return audit, longest_pauses
