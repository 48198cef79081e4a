"""Real Apache Kafka on loopback: one broker with all security modes, or a replicated cluster."""

import os
import signal
import socket
import struct
import subprocess
from contextlib import suppress
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization

from tests.support.kafka_client import Kafka, wait_until
from tests.support.kafka_install import build_java_command

USER = "moderator"
RESTRICTED_USER = "restricted"  # SASL PLAIN only; has no permissions until a test grants them
PASSWORD = "correct-horse-battery"

_START_TIMEOUT_SECONDS = 240
# A record batch's base offset, length, attributes and record count.
_BATCH_HEADER = struct.Struct(">qi9xh34xi")
_BATCH_LENGTH_END = 12
_CONTROL_BATCH_FLAG = 0x20
_LISTENER_PROTOCOLS = {
    "PLAINTEXT": "PLAINTEXT",
    "TLS": "SSL",
    "MTLS": "SSL",
    "SASL": "SASL_SSL",
    "CONTROLLER": "PLAINTEXT",
}
# `auto.create.topics.enable` and the broker session timeout keep Kafka's defaults.
_COMMON_PROPERTIES = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": ",".join(map(":".join, _LISTENER_PROTOCOLS.items())),
    "log.dirs": "data",
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "broker.heartbeat.interval.ms": 500,
    "num.network.threads": 1,
    "num.io.threads": 2,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
}
_SECURITY_PACKAGE = "org.apache.kafka.common.security"
_SCRAM_LOGIN = f"{_SECURITY_PACKAGE}.scram.ScramLoginModule required;"
_SECURITY_PROPERTIES = {
    "ssl.keystore.type": "PEM",
    "ssl.keystore.location": "broker.pem",
    "ssl.truststore.type": "PEM",
    "ssl.truststore.location": "ca.pem",
    "ssl.principal.mapping.rules": f"RULE:^.*$/{USER}/",
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": f"User:ANONYMOUS;User:{USER}",
    "listener.name.mtls.ssl.client.auth": "required",
    "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
    "listener.name.sasl.plain.sasl.jaas.config": (
        f"{_SECURITY_PACKAGE}.plain.PlainLoginModule required "
        f'user_{USER}="{PASSWORD}" user_{RESTRICTED_USER}="{PASSWORD}";'
    ),
    "listener.name.sasl.scram-sha-256.sasl.jaas.config": _SCRAM_LOGIN,
    "listener.name.sasl.scram-sha-512.sasl.jaas.config": _SCRAM_LOGIN,
    "listener.name.sasl.oauthbearer.sasl.jaas.config": (
        f"{_SECURITY_PACKAGE}.oauthbearer.OAuthBearerLoginModule required "
        'unsecuredLoginStringClaim_sub="broker";'
    ),
}


def free_ports(count):
    """Return `count` distinct unused loopback ports."""
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in servers]
    for server in servers:
        server.close()
    return ports


def write_identity(authority, name, path, password=None):
    """Write a PEM file with a PKCS#8 key, which Java requires, and its certificate."""
    certificate = authority.issue_cert(name)
    encryption = serialization.NoEncryption()
    if password:
        encryption = serialization.BestAvailableEncryption(password.encode())
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    key_pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
    )
    path.write_bytes(key_pem + certificate.cert_chain_pems[0].bytes())
    return path


def _allocate_listeners(names):
    ports = free_ports(len(names))
    return {name: f"127.0.0.1:{port}" for name, port in zip(names, ports, strict=True)}


class BrokerProcess:
    """The JVM of one KRaft node, which is both a broker and a controller."""

    def __init__(self, directory, node_id, listeners, heap_megabytes):
        self.directory = Path(directory)
        self.node_id = node_id
        self.listeners = listeners
        self.process = None
        self._java_command = build_java_command(heap_megabytes)
        self._log_path = self.directory / "broker.log"

    def format_storage(self, nodes, properties=None, arguments=()):
        """Write the configuration for a cluster of `nodes`, and format the data directory."""
        listeners = ",".join(f"{name}://{address}" for name, address in self.listeners.items())
        voters = ",".join(f"{node.node_id}@{node.listeners['CONTROLLER']}" for node in nodes)
        min_in_sync_replicas = len(nodes) // 2 + 1
        all_properties = _COMMON_PROPERTIES | {
            "node.id": self.node_id,
            "controller.quorum.voters": voters,
            "listeners": listeners,
            "advertised.listeners": listeners,
            "default.replication.factor": len(nodes),
            "offsets.topic.replication.factor": len(nodes),
            "transaction.state.log.replication.factor": len(nodes),
            "min.insync.replicas": min_in_sync_replicas,
            "transaction.state.log.min.isr": min_in_sync_replicas,
            **(properties or {}),
        }
        self.directory.mkdir(exist_ok=True)
        lines = [f"{name}={value}\n" for name, value in all_properties.items()]
        (self.directory / "server.properties").write_text("".join(lines))
        command = ["kafka.tools.StorageTool", "format", "--cluster-id=bW9kc2lldmUtdGVzdC0wMQ"]
        self._launch_java(*command, "--config", "server.properties", *arguments).wait()

    def launch_server(self):
        """Start the JVM without waiting for it."""
        self.process = self._launch_java("kafka.Kafka", "server.properties")

    def wait_until_started(self):
        def has_started():
            log = self._log_path.read_text()
            if self.process.poll() is not None:
                raise RuntimeError(f"Kafka did not start:\n{log[-3000:]}")
            return "Kafka Server started" in log

        try:
            wait_until(has_started, "Kafka to start", _START_TIMEOUT_SECONDS, 0.1)
        except BaseException:
            self.stop(signal.SIGKILL)
            raise

    def start(self):
        self.launch_server()
        self.wait_until_started()

    def stop(self, signal_number=signal.SIGTERM):
        if self.process:
            self.process.send_signal(signal_number)
            self.process.wait()

    def pause(self):
        """Freeze the process. Its sockets stay open, and nothing responds."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def has_empty_control_batch(self, topic, min_offset):
        """Return whether compaction has emptied a marker in partition 0, from `min_offset` on."""
        for path in self.directory.glob(f"data/{topic}-0/*.log"):
            with suppress(FileNotFoundError):  # the log cleaner replaces segments
                segment = path.read_bytes()
                position = 0
                while position + _BATCH_HEADER.size <= len(segment):
                    offset, length, attributes, count = _BATCH_HEADER.unpack_from(segment, position)
                    if attributes & _CONTROL_BATCH_FLAG and count == 0 and offset >= min_offset:
                        return True
                    position += _BATCH_LENGTH_END + length
        return False

    def _launch_java(self, *arguments):
        with self._log_path.open("w") as log:
            command = [*self._java_command, *arguments]
            return subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)


class Broker(BrokerProcess, Kafka):
    """A single node with TLS, SASL and ACLs: `with Broker(empty_directory) as broker: ...`."""

    def __init__(self, directory, port=None):
        listeners = _allocate_listeners(_LISTENER_PROTOCOLS)
        if port:
            listeners["PLAINTEXT"] = f"127.0.0.1:{port}"
        BrokerProcess.__init__(self, directory, 1, listeners, heap_megabytes=512)
        Kafka.__init__(self, listeners["PLAINTEXT"])
        self.authority = trustme.CA()
        self.ca_file = self.directory / "ca.pem"

    def __enter__(self):
        self.authority.cert_pem.write_to_path(self.ca_file)
        write_identity(self.authority, "127.0.0.1", self.directory / "broker.pem")
        scram_arguments = [
            f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)
        ]
        self.format_storage([self], _SECURITY_PROPERTIES, scram_arguments)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def stop(self, signal_number=signal.SIGTERM):
        self.disconnect()
        super().stop(signal_number)


class Cluster(Kafka):
    """Three nodes, with replication factor 3 and `min.insync.replicas=2`.

    `with Cluster(empty_directory) as cluster: cluster.find_leader(topic, 0).pause()`
    """

    def __init__(self, directory):
        self.nodes = {}
        ports = iter(free_ports(6))
        for node_id in (1, 2, 3):
            listeners = {name: f"127.0.0.1:{next(ports)}" for name in ("PLAINTEXT", "CONTROLLER")}
            node_directory = Path(directory, f"node-{node_id}")
            self.nodes[node_id] = BrokerProcess(
                node_directory, node_id, listeners, heap_megabytes=256
            )
        super().__init__(",".join(node.listeners["PLAINTEXT"] for node in self.nodes.values()))

    def __enter__(self):
        nodes = list(self.nodes.values())
        try:
            for node in nodes:
                node.format_storage(nodes)
            # A node finishes starting only when the controller quorum exists.
            for node in nodes:
                node.launch_server()
            for node in nodes:
                node.wait_until_started()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.disconnect()
        for node in self.nodes.values():
            node.stop(signal.SIGKILL)

    def find_leader(self, topic, partition):
        """Return the node that leads a partition."""
        return self.nodes[self.describe_partitions(topic)[partition].leader]

    def find_coordinator(self, group_id):
        """Return the node that coordinates a consumer group."""
        return self.nodes[self.describe_group(group_id).coordinator.id]

    def wait_until_replicated(self):
        """Wait until every node is an in-sync replica of every partition."""

        def is_replicated():
            topics = self.call_with_retries(lambda: self.admin.list_topics(timeout=5).topics)
            return all(
                len(partition.isrs) == len(self.nodes)
                for topic in topics.values()
                for partition in topic.partitions.values()
            )

        wait_until(is_replicated, "all replicas to be in sync", _START_TIMEOUT_SECONDS, 0.5)
