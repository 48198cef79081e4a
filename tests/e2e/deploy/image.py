"""Executes the Dockerfile's instructions in a directory, so that tests need no container engine."""

import json
import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from tests.e2e.deploy.tools import UV, get_tool, run_command
from tests.support.paths import ROOT

_INSTALL_PREFIX = "/opt/modsieve"
_PYTHON = Path(sys.executable).resolve()
_BASE_PATH = f"{_PYTHON.parent}:/usr/local/bin:/usr/bin:/bin"


@dataclass
class Image:
    directory: Path
    """The replacement for /opt/modsieve."""
    environment: dict = field(default_factory=lambda: {"PATH": _BASE_PATH})
    config: dict = field(default_factory=dict)
    """The arguments of WORKDIR, USER, EXPOSE, ENTRYPOINT and CMD."""

    def build_command(self, arguments=(), environment=(), mounts=(), user=None, network=True):
        """Return a command that runs the entrypoint in a read-only sandbox, as a container would.

        The sandbox hides the checkout's source and the host's variables. Each mount is
        `(source, target, is_read_only)`.
        """
        uid, gid = (user or self.config["USER"]).split(":")
        command = [get_tool("bwrap"), "--ro-bind", "/", "/", "--dev", "/dev", "--die-with-parent"]
        command += ["--unshare-user", "--uid", uid, "--gid", gid, "--chdir", "/", "--clearenv"]
        command += ["--tmpfs", "/tmp", "--tmpfs", "/mnt", "--tmpfs", ROOT / "worker"]
        command += ["--ro-bind", self.directory, self.directory]
        if not network:
            command.append("--unshare-net")
        for source, target, is_read_only in mounts:
            command += ["--ro-bind" if is_read_only else "--bind", source, target]
        for name, value in (self.environment | dict(environment)).items():
            command += ["--setenv", name, value]
        return [*command, *json.loads(self.config["ENTRYPOINT"]), *arguments]


def build_image(target, directory, **build_arguments):
    """Build the stage `target`. All stages write to `directory`."""
    image = _build_stage(target, directory, build_arguments)
    shutil.rmtree(directory / "source")  # the final stages do not copy it
    for path in directory.glob("venv/lib/*/site-packages/modsieve/**/*.py"):
        os.utime(path, (0, 0))  # image layers do not preserve modification times exactly
    return image


def read_image_environment(target):
    """Return the variables that the stage `target` sets, without building it."""
    environment = {"PATH": _BASE_PATH}
    for instruction, argument in _list_instructions(target, _INSTALL_PREFIX):
        if instruction == "ENV":
            environment |= _parse_variables(argument, environment)
    return environment


def _list_instructions(target, directory):
    """Return the `(instruction, argument)` pairs of a stage, after those of its ancestors."""
    text = (ROOT / "docker/Dockerfile").read_text()
    text = text.replace(_INSTALL_PREFIX, str(directory)).replace("\\\n", " ")
    stages = {}
    for instruction, argument in re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE):
        if instruction == "FROM":
            parent, _, name = Template(argument).substitute(TARGETARCH="amd64").split()
            stages[name] = list(stages.get(parent, ()))
        else:
            stages[name].append((instruction, argument))
    return stages[target]


def _parse_variables(argument, environment):
    variables = {}
    for assignment in shlex.split(argument):
        name, _, value = assignment.partition("=")
        variables[name] = Template(value).substitute(environment)
    return variables


def _build_stage(target, directory, build_arguments):
    image = Image(directory)
    stage_arguments = {}
    for instruction, argument in _list_instructions(target, directory):
        working_directory = image.config.get("WORKDIR", directory)
        if instruction == "ENV":
            image.environment |= _parse_variables(argument, image.environment)
        elif instruction == "ARG":
            for name, default in _parse_variables(argument, image.environment).items():
                stage_arguments[name] = build_arguments.get(name, default)
        elif instruction == "COPY" and argument.startswith("--from="):
            stage_name, source, destination = argument.removeprefix("--from=").split()
            _build_stage(stage_name, directory, build_arguments)
            assert source == destination
            assert Path(destination).is_dir()
        elif instruction == "COPY":
            *sources, destination = argument.split()
            _copy_from_context(sources, Path(working_directory, destination))
        elif instruction == "RUN":
            script = re.sub(r"^--mount=\S+", "", argument)
            _run_script(script, working_directory, image.environment | stage_arguments)
        else:
            image.config[instruction] = argument
    return image


def _copy_from_context(sources, destination):
    ignore_rules = (ROOT / ".dockerignore").read_text().split()
    for source in sources:
        assert f"!{source}" in ignore_rules
        if (ROOT / source).is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / source, destination, ignore=ignore)
        else:
            destination.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / source, destination)


def _run_script(script, working_directory, image_environment):
    if script.startswith("pip install"):  # it would modify this machine, so the tests' uv is used
        assert script.endswith("--constraint constraints.txt uv")
        return
    # The build inherits this machine's mirrors and download caches.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MODSIEVE_", "VIRTUAL_", "PYTHON"))
    }
    environment |= image_environment | {"UV_PYTHON": str(_PYTHON)}
    script = f'uv() {{ {shlex.quote(str(UV))} "$@"; }}; {script}'
    run_command("sh", "-c", script, cwd=working_directory, env=environment)
