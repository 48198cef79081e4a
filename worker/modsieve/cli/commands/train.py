"""`modsieve train`"""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from modsieve.cli.options import DeviceOption, prepare_process
from modsieve.cli.output import print_stderr

app = typer.Typer()


class TrainingStage(Enum):
    """The values of `--only`."""

    SCREEN = "screen"
    JUDGE = "judge"


@app.command()
def train(
    data_directory: Annotated[
        Path,
        typer.Argument(
            metavar="DATA",
            exists=True,
            file_okay=False,
            help="A directory of files named <source>.<split>.jsonl.gz.",
        ),
    ],
    output_directory: Annotated[
        Path, typer.Option("--out", help="The directory for the policies and their weights.")
    ],
    last_stage: Annotated[
        TrainingStage | None,
        typer.Option("--only", help="Stop after this model. The judge is trained first."),
    ] = None,
    recipe_path: Annotated[
        Path | None, typer.Option("--recipe", help="A modified copy of recipe.toml.")
    ] = None,
    excluded_sources: Annotated[
        list[str] | None, typer.Option("--without", help="A source to exclude.")
    ] = None,
    open_only: Annotated[
        bool, typer.Option("--open-only", help="Train only on openly licensed sources.")
    ] = False,
    device: DeviceOption = "auto",
) -> None:
    """Train the judge and the screen, and build fast, default and thorough from them.

    Checkpoints are kept in OUT/work: run the same command again to resume.
    """
    prepare_process(log_level="info")
    from modsieve.tools.training.pipeline import train_policies
    from modsieve.tools.training.recipe import load_recipe

    result_directory = train_policies(
        load_recipe(recipe_path),
        data_directory,
        output_directory,
        last_stage=last_stage.value if last_stage else None,
        excluded_sources=excluded_sources or (),
        open_only=open_only,
        device=device,
    )
    print_stderr(f"Wrote {result_directory}")
