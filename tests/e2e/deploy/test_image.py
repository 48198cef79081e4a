import os
import stat
import subprocess
import tomllib

import pytest
import yaml

from modsieve.stream.settings import Settings
from tests.e2e.deploy.image import read_image_environment
from tests.e2e.deploy.tools import UV, get_tool, run_command
from tests.support.paths import ROOT


def list_package_files(package_directory):
    paths = [path for path in package_directory.rglob("*") if "__pycache__" not in path.parts]
    return {path.relative_to(package_directory) for path in paths if path.is_file()}


def run_smoke_test(image, **variables):
    environment = {"NUMBA_DUMP_BYTECODE": "1"} | variables
    command = image.build_command(environment=environment, network=False)
    return subprocess.run(
        [ROOT / "docker/smoke-test.sh", "cpu", *command],
        env=os.environ | {"POLICIES": "fast"},
        capture_output=True,
        text=True,
    )


def test_image_passes_smoke_test(image):
    """It classifies with no network, no checkout and no writable cache, and compiles no kernel."""
    result = run_smoke_test(image)
    assert result.returncode == 0, result.stderr


def test_smoke_test_detects_compilation(image):
    """The image has no kernels for this target. Classification succeeds, but compiles them."""
    result = run_smoke_test(image, NUMBA_CPU_NAME="generic")
    assert result.returncode == 1
    assert "fast compiled a kernel" in result.stderr


def test_image_user_is_not_root(image):
    assert not image.config["USER"].startswith("0")


def test_cache_is_world_readable(image):
    paths = list((image.directory / "models").rglob("*"))
    assert any(path.suffix == ".safetensors" for path in paths)
    assert any(path.suffix == ".nbc" for path in paths)
    for path in paths:
        if path.is_dir():
            assert path.stat().st_mode & stat.S_IXOTH, path
        elif path.suffix != ".lock":
            assert path.stat().st_mode & stat.S_IROTH, path


def test_wheel_contains_every_package_file(image):
    [installed_directory] = image.directory.glob("venv/lib/*/site-packages/modsieve")
    assert list_package_files(installed_directory) == list_package_files(ROOT / "worker/modsieve")


def test_cuda_image_searches_the_gke_driver_mount():
    library_directories = read_image_environment("cuda")["LD_LIBRARY_PATH"].split(":")
    assert "/usr/local/nvidia/lib64" in library_directories
    assert "" not in library_directories  # an empty entry means the working directory


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_every_dependency_has_a_wheel(architecture):
    """The base image has no compiler. The default torch build is the `cuda` target's."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["tools"]
    environment = {name: value for name, value in os.environ.items() if name != "UV_TORCH_BACKEND"}
    options = [
        "--only-binary=:all:",
        "--python-version=3.11",
        f"--python-platform={architecture}-manylinux_2_36",
        f"--constraint={ROOT / 'constraints.txt'}",
    ]
    pins = run_command(
        UV, "pip", "compile", *options, "-", input="\n".join(requirements), env=environment
    )
    assert "nvidia-cuda-runtime==13." in pins  # docs/deploy.md states CUDA 13's minimum driver


@pytest.fixture(scope="module")
def compose_services():
    config = run_command(get_tool("docker-compose"), "-f", ROOT / "docker/compose.yaml", "config")
    return yaml.safe_load(config)["services"]


@pytest.fixture(scope="module")
def compose_settings(compose_services):
    variables = compose_services["worker"]["environment"]
    values = {name.removeprefix("MODSIEVE_").lower(): value for name, value in variables.items()}
    return Settings(**values)


def test_compose_worker_uses_an_advertised_listener(compose_services, compose_settings):
    listeners = compose_services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert f"//{compose_settings.bootstrap_servers[0]}" in listeners


def test_compose_creates_the_worker_topics(compose_services, compose_settings):
    topic_names = [*compose_settings.input_topic, *compose_settings.output_topics]
    assert " ".join(topic_names) in compose_services["topics"]["command"][0]


def test_compose_prometheus_scrapes_the_worker(compose_settings):
    [job] = yaml.safe_load((ROOT / "docker/prometheus.yml").read_text())["scrape_configs"]
    [discovery] = job["dns_sd_configs"]
    assert discovery["names"] == ["worker"]
    assert discovery["port"] == compose_settings.http_port


def test_compose_mounts_exist(compose_services):
    mounts = [
        mount for service in compose_services.values() for mount in service.get("volumes", ())
    ]
    assert mounts
    assert all((ROOT / mount["source"]).is_file() for mount in mounts)


def test_compose_ports_are_on_loopback(compose_services):
    ports = [port for service in compose_services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
