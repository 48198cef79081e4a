"""The `modsieve` command. Each command imports what it needs when it runs, so help is quick."""

import os
import sys

import typer

from modsieve.cli.commands import (
    calibrate,
    classify,
    evaluate,
    hypothesis,
    labels,
    policy,
    prototypes,
    replay,
    review,
    rules,
    serve,
    train,
    worker,
)
from modsieve.cli.options import escape_control_characters
from modsieve.errors import ModsieveError

app = typer.Typer(
    help="Explained moderation verdicts for posts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which hold posts
    rich_markup_mode=None,
)
for module in (
    worker,
    serve,
    classify,
    evaluate,
    replay,
    review,
    policy,
    calibrate,
    labels,
    hypothesis,
    prototypes,
    rules,
    train,
):
    app.add_typer(module.app)

_EXTRAS = {
    "confluent_kafka": "demo",
    "amrlib": "amr",
    **dict.fromkeys(("sklearn", "scipy", "matplotlib", "jinja2"), "tools"),
}


def main() -> None:
    try:
        app(prog_name="modsieve")
    except ModsieveError as error:
        sys.exit(f"error: {escape_control_characters(str(error))}")
    except ModuleNotFoundError as error:
        if not (extra := _EXTRAS.get((error.name or "").split(".")[0])):
            raise
        sys.exit(f"error: this command needs the `{extra}` extra: pip install '.[{extra}]'")
    except BrokenPipeError:  # as in `modsieve classify | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
