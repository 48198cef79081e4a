"""A simulated kubelet: converts rendered manifests to the command that they describe."""

import re

from tests.e2e.deploy.manifests import get_config_maps, get_container, get_pod_template


def build_pod_command(image, objects, volume_directory, secrets=None, completion_index=0):
    """Return the command that runs the workload's container in `image`.

    Args:
        image: The `Image` to run.
        objects: Rendered objects, with one Deployment or Job.
        volume_directory: Each volume becomes a subdirectory of it.
        secrets: The data of each Secret, by name.
        completion_index: The pod's index in an indexed Job.
    """
    pod = get_pod_template(objects)["spec"]
    container = get_container(objects)
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert "command" not in container
    environment = _resolve_environment(objects, secrets, completion_index)
    mounts = _create_mounts(objects, secrets, volume_directory)
    arguments = [
        re.sub(r"\$\((\w+)\)", lambda reference: environment[reference[1]], argument)
        for argument in container["args"]
    ]
    user = "{runAsUser}:{runAsGroup}".format(**pod["securityContext"])
    return image.build_command(arguments, environment, mounts, user)


def _resolve_environment(objects, secrets, completion_index):
    container = get_container(objects)
    environment = {}
    for source in container["envFrom"]:
        environment |= get_config_maps(objects)[source["configMapRef"]["name"]]
    for variable in container.get("env", ()):
        match variable["valueFrom"]:
            case {"secretKeyRef": {"name": name, "key": key}}:
                environment[variable["name"]] = secrets[name][key]
            case {"fieldRef": {"fieldPath": path}} if "job-completion-index" in path:
                environment[variable["name"]] = str(completion_index)
    return environment


def _create_mounts(objects, secrets, volume_directory):
    volumes = {volume["name"]: volume for volume in get_pod_template(objects)["spec"]["volumes"]}
    mounts = []
    for mount in get_container(objects)["volumeMounts"]:
        match volumes[mount["name"]]:
            case {"emptyDir": _}:
                assert mount["mountPath"] == "/tmp"  # `Image.build_command` always mounts it
                continue
            case {"configMap": {"name": name}}:
                files = get_config_maps(objects)[name]
            case {"secret": {"secretName": name}}:
                files = secrets[name]
            case _:
                files = {}
        source_directory = volume_directory / mount["name"]
        source_directory.mkdir(exist_ok=True)
        for file_name, content in files.items():
            (source_directory / file_name).write_text(content)
        mounts.append((source_directory, mount["mountPath"], mount.get("readOnly", False)))
    return mounts
