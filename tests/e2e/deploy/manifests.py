"""Render kustomize overlays, and look up the rendered objects."""

import shutil

import yaml

from tests.e2e.deploy.tools import get_tool, run_command
from tests.support.paths import ROOT

K8S_DIRECTORY = ROOT / "k8s"


def render_overlay(directory):
    """Return the objects that kustomize builds from `directory`."""
    return list(yaml.safe_load_all(run_command(get_tool("kubectl"), "kustomize", directory)))


def create_overlay(directory, resource, components=(), **settings):
    """Copy k8s/ into `directory`, add an overlay as a user would, and return its directory.

    `resource` is relative to k8s/, and `settings` are environment variables.
    """
    shutil.copytree(K8S_DIRECTORY, directory / "k8s")
    overlay_directory = directory / "k8s/overlays/custom"
    overlay_directory.mkdir()
    literals = [f"{name}={value}" for name, value in settings.items()]
    kustomization = {
        "resources": [f"../../{resource}"],
        "components": [f"../../components/{name}" for name in components],
        "configMapGenerator": [{"name": "modsieve", "behavior": "merge", "literals": literals}],
    }
    (overlay_directory / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    return overlay_directory


def get_object(objects, *kinds):
    """Return the only object whose kind is one of `kinds`."""
    [match] = [resource for resource in objects if resource["kind"] in kinds]
    return match


def get_pod_template(objects):
    return get_object(objects, "Deployment", "Job")["spec"]["template"]


def get_container(objects):
    [container] = get_pod_template(objects)["spec"]["containers"]
    return container


def get_config_maps(objects):
    """Return the data of every ConfigMap, by name."""
    config_maps = [resource for resource in objects if resource["kind"] == "ConfigMap"]
    return {config_map["metadata"]["name"]: config_map["data"] for config_map in config_maps}


def matches_selector(selector, objects):
    """Return whether a label selector selects the pods of the workload in `objects`."""
    labels = get_pod_template(objects)["metadata"]["labels"]
    for expression in selector.get("matchExpressions", ()):
        assert expression["operator"] == "In"
        if labels.get(expression["key"]) not in expression["values"]:
            return False
    return selector["matchLabels"].items() <= labels.items()
