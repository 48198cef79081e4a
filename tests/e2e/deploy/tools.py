"""Programs and schemas that the deployment tests need. They are downloaded once and cached."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from filelock import FileLock

from tests.support.kafka_install import CACHE

UV = Path(sys.executable).with_name("uv")

_CONDA_PACKAGES = (
    "actionlint",
    "bubblewrap",
    "docker-compose",
    "etcd",
    "go-nocgo",
    "kubernetes-client=1.34",
    "kubernetes-server=1.34",
    "shellcheck",
)


@cache
def get_tool(name):
    """Return the path of a program from `_CONDA_PACKAGES`, installing them if necessary."""
    prefix = CACHE / "deploy-tools"
    manifest = prefix / "packages.json"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not manifest.exists() or manifest.read_text() != json.dumps(_CONDA_PACKAGES):
            _install_tools(prefix)
            manifest.write_text(json.dumps(_CONDA_PACKAGES))
    return prefix / "bin" / name


def _install_tools(prefix):
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if not conda:
        raise RuntimeError(
            f"The deployment tests need Linux and micromamba, to install {_CONDA_PACKAGES}. "
            "To skip them: pytest --ignore tests/e2e/deploy"
        )
    shutil.rmtree(prefix, ignore_errors=True)
    options = ["-qy", "-p", prefix, "--override-channels", "-c", "conda-forge"]
    subprocess.run([conda, "create", *options, *_CONDA_PACKAGES], check=True)


def download_go_module(module):
    """Return the source directory of `module`, which is `path@version`."""
    environment = os.environ | {"GOMODCACHE": str(CACHE / "go-modules"), "GOFLAGS": "-modcacherw"}
    environment.pop("GOROOT", None)
    output = run_command(get_tool("go"), "mod", "download", "-json", module, env=environment)
    return Path(json.loads(output)["Dir"])


def run_command(*command, **options):
    """Return the command's stdout. Fail the test if it exits with an error."""
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
