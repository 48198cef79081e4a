"""Options and process setup that several commands share."""

import gc
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from modsieve.moderator import Moderator

PolicyOption = Annotated[
    str,
    typer.Option(
        "--policy", envvar="MODSIEVE_POLICY", metavar="NAME|PATH",
        help="fast, default, thorough, or a policy file or directory.",
    ),
]  # fmt: skip
DeviceOption = Annotated[
    str, typer.Option("--device", envvar="MODSIEVE_DEVICE", help="auto, cpu, cuda or cuda:N.")
]
PrecisionOption = Annotated[
    str,
    typer.Option(
        "--precision", envvar="MODSIEVE_PRECISION", help="auto, int8, bf16, fp16 or fp32."
    ),
]


def escape_control_characters(text: str) -> str:
    """Replace control characters with escapes, so that a post cannot control the terminal."""
    return "".join(
        character if character.isprintable() or character in "\n\u200d" else ascii(character)[1:-1]
        for character in text
    )


def prepare_process(threads: int | None = None, log_level: str = "warning") -> None:
    """Import torch, and configure logs and thread pools, for a command that runs models."""
    gc.disable()  # the collector would traverse torch's objects repeatedly, and free none
    from modsieve.log_config import configure_logs
    from modsieve.models.device import set_thread_count

    gc.freeze()
    gc.enable()
    configure_logs(log_level)
    set_thread_count(threads)


def load_moderator(
    policy: str,
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    log_level: str = "warning",
) -> "Moderator":
    """Prepare the process, load the policy's models, and print its rules' warnings."""
    from modsieve.policy import load_policy

    loaded_policy = load_policy(policy)  # before torch is imported, so that a typo fails at once
    prepare_process(threads, log_level)
    from modsieve.moderator import Moderator

    moderator = Moderator.load(loaded_policy, device=device, precision=precision)
    for warning in moderator.pipeline.warnings:
        typer.echo(f"warning: {escape_control_characters(warning)}", err=True)
    return moderator
