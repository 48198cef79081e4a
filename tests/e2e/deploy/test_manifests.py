import tomllib

import pytest

from modsieve.policy import load_policy
from modsieve.stream.settings import Settings
from tests.e2e.deploy.manifests import (
    K8S_DIRECTORY,
    create_overlay,
    get_config_maps,
    get_container,
    get_object,
    get_pod_template,
    matches_selector,
    render_overlay,
)
from tests.support.paths import ROOT

OVERLAYS = sorted(path.name for path in K8S_DIRECTORY.glob("overlays/*"))
COMPONENTS = sorted(path.name for path in K8S_DIRECTORY.glob("components/*"))


@pytest.fixture(scope="module")
def overlays():
    return {name: render_overlay(K8S_DIRECTORY / "overlays" / name) for name in OVERLAYS}


def assert_valid(objects, cluster):
    result = cluster.validate_objects(objects)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("created (server dry run)") == len(objects)
    variables = [name for data in get_config_maps(objects).values() for name in data]
    variables += [variable["name"] for variable in get_container(objects).get("env", ())]
    expected_variables = {f"MODSIEVE_{name.upper()}" for name in Settings.model_fields}
    expected_variables.add("MODSIEVE_API_KEY")
    assert {name for name in variables if "MODSIEVE_" in name} <= expected_variables


@pytest.mark.parametrize("name", OVERLAYS)
def test_cluster_accepts_overlay(name, overlays, cluster):
    assert_valid(overlays[name], cluster)


@pytest.mark.parametrize("resource", ["base", "replay", "server"])
def test_cluster_accepts_all_components(resource, cluster, tmp_path):
    # policy-configmap and policy-volume are alternatives.
    components = [name for name in COMPONENTS if name != "policy-configmap"]
    assert_valid(render_overlay(create_overlay(tmp_path, resource, components)), cluster)


@pytest.mark.parametrize(
    ("container_fields", "expected_error"),
    [({"livenesProbe": {}}, "livenesProbe"), ({"securityContext": {}}, "PodSecurity")],
)
def test_cluster_rejects_invalid_container(container_fields, expected_error, cluster):
    objects = render_overlay(K8S_DIRECTORY / "base")
    get_container(objects).update(container_fields)
    result = cluster.validate_objects(objects)
    assert result.returncode != 0
    assert expected_error in result.stderr


@pytest.mark.parametrize(
    "kind", ["ScaledObject", "TriggerAuthentication", "PodMonitor", "PrometheusRule"]
)
def test_cluster_rejects_unknown_operator_field(kind, overlays, cluster):
    resource = get_object(overlays["production"], kind)
    result = cluster.validate_objects([resource | {"spec": resource["spec"] | {"misspelled": 1}}])
    assert result.returncode != 0
    assert "spec.misspelled" in result.stderr


@pytest.mark.parametrize(
    ("name", "kind", "expected_overlays"),
    [
        ("production", "Deployment", {"production"}),
        ("production", "PodDisruptionBudget", {"production"}),
        ("production", "PodMonitor", {"production", "serve"}),
        ("production", "NetworkPolicy", {"production", "replay"}),
        ("serve", "Deployment", {"serve"}),
        ("serve", "PodDisruptionBudget", {"serve"}),
        ("serve", "NetworkPolicy", {"serve"}),
    ],
)
def test_selector_matches_expected_pods(name, kind, expected_overlays, overlays):
    spec = get_object(overlays[name], kind)["spec"]
    selector = spec.get("selector") or spec["podSelector"]
    candidates = ("production", "replay", "serve")
    selected = {overlay for overlay in candidates if matches_selector(selector, overlays[overlay])}
    assert selected == expected_overlays


def test_service_routes_only_to_the_server(overlays):
    service = get_object(overlays["serve"], "Service")["spec"]
    selector = {"matchLabels": service["selector"]}
    assert matches_selector(selector, overlays["serve"])
    assert not matches_selector(selector, overlays["production"])
    assert service["ports"][0]["targetPort"] == get_container(overlays["serve"])["ports"][0]["name"]


@pytest.mark.parametrize("name", ["production", "serve"])
def test_autoscaler_targets_the_deployment(name, overlays):
    autoscaler = get_object(overlays[name], "ScaledObject", "HorizontalPodAutoscaler")
    deployment = get_object(overlays[name], "Deployment")
    assert autoscaler["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    assert "replicas" not in deployment["spec"]


@pytest.mark.parametrize("name", ["cpu", "gpu", "production", "serve"])
def test_probes_use_the_configured_port(name, overlays):
    container = get_container(overlays[name])
    settings = get_config_maps(overlays[name])[container["envFrom"][0]["configMapRef"]["name"]]
    [port] = container["ports"]
    assert str(port["containerPort"]) == settings["MODSIEVE_HTTP_PORT"]
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert container[probe]["httpGet"]["port"] == port["name"]


def test_pod_monitor_scrapes_the_container_port(overlays):
    [endpoint] = get_object(overlays["production"], "PodMonitor")["spec"]["podMetricsEndpoints"]
    assert endpoint["port"] == get_container(overlays["production"])["ports"][0]["name"]


def test_network_policy_allows_https_egress(overlays):
    rules = get_object(overlays["production"], "NetworkPolicy")["spec"]["egress"]
    assert {"port": 443} in [port for rule in rules for port in rule["ports"]]


def test_grace_period_covers_the_drain_timeout(overlays):
    grace_period = get_pod_template(overlays["cpu"])["spec"]["terminationGracePeriodSeconds"]
    assert grace_period >= 2 * Settings.model_fields["drain_timeout_seconds"].default


@pytest.mark.parametrize("name", ["cpu", "gpu", "production", "serve"])
def test_rollout_keeps_every_pod_available(name, overlays):
    strategy = get_object(overlays[name], "Deployment")["spec"]["strategy"]
    assert strategy["rollingUpdate"] == {"maxSurge": 1, "maxUnavailable": 0}


@pytest.mark.parametrize(("name", "suffix"), [("cpu", ""), ("serve", ""), ("gpu", "-cuda")])
def test_image_tag_is_the_package_version(name, suffix, overlays):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert get_container(overlays[name])["image"].endswith(f"/modsieve:{version}{suffix}")


@pytest.mark.parametrize("name", ["production", "serve", "replay"])
def test_gpu_component_changes_a_renamed_image(name, overlays, tmp_path):
    objects = render_overlay(create_overlay(tmp_path, f"overlays/{name}", ["gpu"]))
    assert get_container(objects)["image"] == get_container(overlays["gpu"])["image"]


def test_gpu_worker_has_cores_for_several_frontends(overlays):
    resources = get_container(overlays["gpu"])["resources"]
    assert resources["limits"] == resources["requests"] | {"nvidia.com/gpu": 1}
    assert int(resources["limits"]["cpu"]) > 4


@pytest.mark.parametrize(
    "path", sorted(K8S_DIRECTORY.rglob("policy.toml")), ids=lambda path: path.parent.name
)
def test_example_policy_uses_only_the_image_models(path):
    assert load_policy(path).list_models() == load_policy("default").list_models()
