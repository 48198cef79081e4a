"""`modsieve policy init|check|show|fetch`"""

from pathlib import Path
from typing import Annotated

import typer

from modsieve.cli.options import (
    DeviceOption,
    PolicyOption,
    PrecisionOption,
    escape_control_characters,
    load_moderator,
    prepare_process,
)
from modsieve.cli.output import JsonOption, print_table, should_write_json, write_json
from modsieve.errors import PolicyError

app = typer.Typer()
commands = typer.Typer(help="Create, check and inspect policies.", no_args_is_help=True)
app.add_typer(commands, name="policy")

PolicyArgument = Annotated[
    str | None, typer.Argument(metavar="[NAME|PATH]", help="The same as --policy.")
]


@commands.command("init")
def initialize_policy(
    output_directory: Annotated[Path, typer.Argument(metavar="DIRECTORY")],
    base: Annotated[
        str,
        typer.Option("--from", "--policy", metavar="NAME|PATH", help="The policy to start from."),
    ] = "default",
) -> None:
    """Copy a policy, with its weights and rules, into a new directory."""
    from modsieve.policy import POLICY_FILE, load_policy
    from modsieve.policy.writer import save_policy

    if (output_directory / POLICY_FILE).exists():
        raise PolicyError(f"{output_directory} already contains a policy: name another directory")
    save_policy(
        load_policy(base).with_overrides(name=output_directory.resolve().name), output_directory
    )
    typer.echo(escape_control_characters(f"Wrote {output_directory / POLICY_FILE}"), err=True)


@commands.command("check")
def check_policy(
    name: PolicyArgument = None, policy: PolicyOption = "default", device: DeviceOption = "auto"
) -> None:
    """Load a policy, run its models, and test its rules on their examples."""
    moderator = load_moderator(name or policy, device)
    moderator.warm_up()
    failures = moderator.pipeline.rules.check_examples()
    if failures:
        raise PolicyError("some rules fail their own examples:\n" + "\n".join(failures))
    typer.echo(
        escape_control_characters(
            f"{moderator.policy.name} ({moderator.policy.id.version}) is in order."
        )
    )


@commands.command("show")
def show_policy(
    name: PolicyArgument = None, policy: PolicyOption = "default", as_json: JsonOption = False
) -> None:
    """Show a policy's version and labels; when piped, all of it as JSON."""
    from modsieve.policy import load_policy

    loaded_policy = load_policy(name or policy)
    if should_write_json(as_json):
        write_json(loaded_policy.model_dump(mode="json") | {"version": loaded_policy.id.version})
        return
    rows = []
    for label_name, label in loaded_policy.labels.items():
        stages = []
        if label.prototypes:
            stages.append("screen")
        if loaded_policy.is_judged(label_name):
            stages.append("judge")
        models = ", ".join(stages) or None
        rows.append(
            [
                label_name,
                label.meaning,
                models,
                label.threshold,
                label.action,
                label.block_threshold,
            ]
        )
    columns = ["label", "meaning", "models", "threshold", "action", "blocks from"]
    print_table(columns, rows, f"{loaded_policy.name} ({loaded_policy.id.version})")


@commands.command("fetch")
def fetch_models(
    name: PolicyArgument = None,
    policy: PolicyOption = "default",
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
) -> None:
    """Download and convert a policy's models, so that it runs with no network.

    They go to MODSIEVE_CACHE_DIR, and an AMR parser's tokenizer goes to that parser's
    directory. `--device cuda` needs no GPU here.
    """
    from modsieve.policy import load_policy

    loaded_policy = load_policy(name or policy)
    prepare_process(log_level="info")
    from modsieve.tools.fetch import fetch_policy_models

    for directory in fetch_policy_models(loaded_policy, device, precision):
        typer.echo(escape_control_characters(str(directory)))
