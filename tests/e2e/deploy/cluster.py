"""A real kube-apiserver on loopback. It validates and admits objects, and starts no pod."""

import json
import secrets
import subprocess
from contextlib import ExitStack, contextmanager

import trustme

from tests.e2e.deploy.tools import download_go_module, get_tool
from tests.support.kafka_broker import free_ports
from tests.support.kafka_client import wait_until

KEDA_MODULE = "github.com/kedacore/keda/v2@v2.18.3"
_CRD_PATHS_BY_MODULE = {
    KEDA_MODULE: (
        "config/crd/bases/keda.sh_scaledobjects.yaml",
        "config/crd/bases/keda.sh_triggerauthentications.yaml",
    ),
    "github.com/prometheus-operator/prometheus-operator@v0.86.1": (
        "example/prometheus-operator-crd/monitoring.coreos.com_podmonitors.yaml",
        "example/prometheus-operator-crd/monitoring.coreos.com_prometheusrules.yaml",
    ),
}


class Cluster:
    """A kubectl client for the server that `start_cluster` runs."""

    def __init__(self, directory, port, token):
        self._directory = directory
        self._options = [
            f"--server=https://127.0.0.1:{port}",
            "--certificate-authority=certs/apiserver.crt",
            f"--token={token}",
            "--namespace=default",
        ]

    def run_kubectl(self, *arguments, objects=()):
        return subprocess.run(
            [get_tool("kubectl"), *self._options, *arguments],
            input="\n".join(map(json.dumps, objects)),
            capture_output=True,
            text=True,
            cwd=self._directory,
            env={"HOME": str(self._directory)},  # never read the developer's kubeconfig
        )

    def is_ready(self):
        return self.run_kubectl("get", "--raw=/readyz").returncode == 0

    def validate_objects(self, objects):
        """Apply `objects` as a strict server-side dry run, and return the completed process."""
        options = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-"]
        return self.run_kubectl("apply", *options, objects=objects)


@contextmanager
def start_cluster(directory):
    """Yield a `Cluster` with restricted Pod Security and the operators' real CRDs."""
    etcd_port, peer_port, api_port = free_ports(3)
    token = secrets.token_hex(16)
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    trustme.CA().private_key_pem.write_to_path(directory / "accounts.key")
    flags_by_program = {
        "etcd": f"""--data-dir=etcd --listen-client-urls=http://127.0.0.1:{etcd_port}
            --advertise-client-urls=http://127.0.0.1:{etcd_port}
            --listen-peer-urls=http://127.0.0.1:{peer_port}""",
        "kube-apiserver": f"""--etcd-servers=http://127.0.0.1:{etcd_port} --secure-port={api_port}
            --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
            --cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC
            --service-cluster-ip-range=10.0.0.0/24 --service-account-key-file=accounts.key
            --service-account-signing-key-file=accounts.key --service-account-issuer=modsieve""",
    }
    cluster = Cluster(directory, api_port, token)
    with ExitStack() as stack:
        log_file = stack.enter_context((directory / "servers.log").open("w"))
        for program, flags in flags_by_program.items():
            command = [get_tool(program), *flags.split()]
            process = subprocess.Popen(command, cwd=directory, stdout=log_file, stderr=log_file)
            stack.enter_context(process)
            stack.callback(process.kill)
        wait_until(cluster.is_ready, f"kube-apiserver (see {log_file.name})", 180, 1)
        _configure_cluster(cluster)
        yield cluster


def _configure_cluster(cluster):
    labels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    cluster.run_kubectl("label", "namespace", "default", *labels).check_returncode()
    for module, crd_paths in _CRD_PATHS_BY_MODULE.items():
        module_directory = download_go_module(module)
        options = [f"--filename={module_directory / path}" for path in crd_paths]
        cluster.run_kubectl("create", *options).check_returncode()
    cluster.run_kubectl("wait", "--for=condition=Established", "crd", "--all").check_returncode()
