import re

import pytest

from tests.e2e.deploy.cluster import KEDA_MODULE
from tests.e2e.deploy.manifests import (
    K8S_DIRECTORY,
    create_overlay,
    get_config_maps,
    get_object,
    get_pod_template,
    render_overlay,
)
from tests.e2e.deploy.tools import download_go_module

SCALER_SOURCE_FILES = {
    "kafka": "kafka_scaler.go",
    "cpu": "cpu_memory_scaler.go",
    "prometheus": "prometheus_scaler.go",
}


@pytest.fixture
def render_components(tmp_path_factory):
    def render(*components):
        directory = tmp_path_factory.mktemp("overlay")
        return render_overlay(create_overlay(directory, "base", components))

    return render


def get_triggers(objects):
    triggers = get_object(objects, "ScaledObject")["spec"]["triggers"]
    return {trigger["type"]: trigger for trigger in triggers}


def test_keda_objects_are_opt_in(render_components):
    objects = render_components("gpu", "tls", "mutual-tls")
    assert not [resource for resource in objects if "keda" in resource["apiVersion"]]


@pytest.mark.parametrize(
    ("components", "expected_parameters"),
    [
        (["keda"], set()),
        (["tls", "keda"], {"ca"}),
        (["mutual-tls", "keda"], {"cert", "key"}),
        (["keda", "tls", "mutual-tls"], {"ca", "cert", "key"}),
        (["sasl", "keda", "keda-sasl"], {"username", "password"}),
        (["tls", "sasl", "keda", "keda-sasl"], {"ca", "username", "password"}),
    ],
)
def test_keda_connects_as_the_worker_does(components, expected_parameters, render_components):
    objects = render_components(*components)
    trigger = get_triggers(objects)["kafka"]
    authentication = get_object(objects, "TriggerAuthentication")
    assert trigger["authenticationRef"]["name"] == authentication["metadata"]["name"]

    [settings] = get_config_maps(objects).values()
    protocol = settings.get("MODSIEVE_SECURITY_PROTOCOL", "PLAINTEXT")
    assert (trigger["metadata"].get("tls") == "enable") == ("SSL" in protocol)
    assert (trigger["metadata"].get("sasl") == "scram_sha512") == ("SASL" in protocol)

    references = authentication["spec"]["secretTargetRef"]
    assert {reference["parameter"] for reference in references} == expected_parameters
    volumes = get_pod_template(objects)["spec"]["volumes"]
    mounted_secrets = {volume["secret"]["secretName"] for volume in volumes if "secret" in volume}
    assert {reference["name"] for reference in references} == mounted_secrets


def test_kafka_trigger_reads_existing_variables():
    objects = render_overlay(K8S_DIRECTORY / "overlays/production")
    metadata = get_triggers(objects)["kafka"]["metadata"]
    variables = {name for data in get_config_maps(objects).values() for name in data}
    assert {metadata["bootstrapServersFromEnv"], metadata["consumerGroupFromEnv"]} <= variables


@pytest.mark.parametrize(
    ("components", "load_trigger"),
    [(["keda"], "cpu"), (["gpu", "keda"], "cpu"), (["keda", "keda-throughput"], "prometheus")],
)
def test_scaling_uses_load_as_well_as_lag(components, load_trigger, render_components):
    """Lag is near zero while the pods keep up, so lag alone would scale them down to one."""
    assert set(get_triggers(render_components(*components))) == {"kafka", load_trigger}


@pytest.mark.parametrize("components", [["gpu", "keda"], ["keda", "gpu"]])
def test_gpu_has_a_higher_lag_threshold(components, render_components):
    cpu_metadata = get_triggers(render_components("keda"))["kafka"]["metadata"]
    gpu_metadata = get_triggers(render_components(*components))["kafka"]["metadata"]
    assert int(gpu_metadata["lagThreshold"]) > int(cpu_metadata["lagThreshold"])


@pytest.mark.parametrize("components", [["keda", "keda-sasl"], ["keda", "keda-throughput"]])
def test_trigger_metadata_keys_exist_in_keda(components, render_components):
    """The CRD accepts any metadata key, so the keys are checked against the scalers' source."""
    scaler_directory = download_go_module(KEDA_MODULE) / "pkg/scalers"
    for trigger_type, trigger in get_triggers(render_components(*components)).items():
        source = (scaler_directory / SCALER_SOURCE_FILES[trigger_type]).read_text()
        for key in trigger["metadata"]:
            assert re.search(f'"{key}"|"name={key},', source), key
