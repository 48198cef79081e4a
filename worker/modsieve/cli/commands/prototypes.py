"""`modsieve prototypes`: build class means on any model, and evaluate them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from modsieve.cli.inputs import FileArgument, Inputs, add_input_options, create_option
from modsieve.cli.options import DeviceOption, PrecisionOption, prepare_process
from modsieve.cli.output import JsonOption, print_stderr
from modsieve.cli.studies import (
    LabelOption,
    LimitOption,
    OutputDirectoryOption,
    ReportDirectoryOption,
    print_study,
    read_labeled_dataset,
)
from modsieve.errors import ModsieveError

if TYPE_CHECKING:
    from modsieve.tools.datasets import DatasetSplit

app = typer.Typer()
commands = typer.Typer(help="Build and study prototypes on any model.", no_args_is_help=True)
app.add_typer(commands, name="prototypes")

_MODEL_HELP = "A hub name (NAME[@REV]), a directory, or a policy for its screen."
TrainArgument = Annotated[Path, typer.Argument(metavar="TRAIN", help="Labeled training posts.")]
TestArgument = Annotated[Path, typer.Argument(metavar="TEST", help="Labeled test posts.")]
ModelOption = Annotated[str, create_option("--model", "MODEL", _MODEL_HELP)]
PoolingOption = Annotated[
    Literal["mean", "paper"],
    typer.Option("--pooling", help="paper: an encoder's first token, or a decoder's last."),
]
PerClassOption = Annotated[
    int, typer.Option("--per-class", min=1, help="The maximum number of examples per class.")
]


def _read_split(
    inputs: Inputs,
    train_source: Path,
    test_source: Path,
    label_name: str,
    limit_per_class: int,
    test_limit: int | None,
) -> "DatasetSplit":
    train = read_labeled_dataset(inputs, train_source, label_name, limit_per_class=limit_per_class)
    test = read_labeled_dataset(inputs, test_source, label_name, test_limit)
    from modsieve.tools.datasets import DatasetSplit

    return DatasetSplit(train, test)


def _parse_numbers(text: str, flag: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ModsieveError(f"{flag} must be comma-separated numbers, not {text!r}") from None


@commands.command("build")
@add_input_options
def build_class_means(
    source: FileArgument,
    inputs: Inputs,
    output_directory: OutputDirectoryOption,
    model_name: ModelOption = "default",
    label_name: LabelOption = "hate",
    pooling: PoolingOption = "mean",
    normalize: Annotated[
        bool, typer.Option("--unit/--raw", help="Scale vectors to unit length first.")
    ] = True,
    limit_per_class: PerClassOption = 500,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    report_directory: ReportDirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Save each class's mean at each layer, and test them on held-out posts."""
    dataset = read_labeled_dataset(inputs, source, label_name)
    prepare_process()
    from modsieve.tools.research.prototypes.workflows import ModelOptions, build_prototypes

    options = ModelOptions(model_name, pooling, device, precision)
    path, table = build_prototypes(
        dataset, output_directory, options, limit_per_class=limit_per_class, normalize=normalize
    )
    print_stderr(f"wrote {path}")
    print_study("build", [table], report_directory, as_json)


@commands.command("test")
@add_input_options
def evaluate_class_means(
    prototypes_path: Annotated[
        Path, typer.Argument(metavar="PROTOTYPES", help="A file from `build`.")
    ],
    test_source: TestArgument,
    inputs: Inputs,
    model_name: ModelOption = "default",
    label_name: LabelOption = "hate",
    pooling: PoolingOption = "mean",
    limit: LimitOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    report_directory: ReportDirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Classify labeled posts by the nearest saved prototype."""
    dataset = read_labeled_dataset(inputs, test_source, label_name, limit)
    prepare_process()
    from modsieve.tools.research.prototypes.workflows import ModelOptions, evaluate_prototypes

    options = ModelOptions(model_name, pooling, device, precision)
    table = evaluate_prototypes(prototypes_path, dataset, options)
    print_study("test", [table], report_directory, as_json)


@commands.command("transfer")
@add_input_options
def study_transfer(
    dataset_specs: Annotated[list[str], typer.Argument(metavar="NAME=TRAIN,TEST[,LABEL]...")],
    inputs: Inputs,
    model_specs: Annotated[
        list[str] | None,
        create_option("--model", "[SET=]MODEL", f"{_MODEL_HELP} SET: the dataset it was tuned on."),
    ] = None,
    label_name: LabelOption = "hate",
    pooling: PoolingOption = "mean",
    limit_per_class: PerClassOption = 500,
    limit: LimitOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    report_directory: ReportDirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Evaluate each model on each dataset, and each dataset with the others' prototypes."""
    splits = {}
    for spec in dataset_specs:
        dataset_name, _, definition = spec.partition("=")
        parts = definition.split(",")
        if len(parts) not in (2, 3) or dataset_name in splits:
            raise ModsieveError("write each set once, as NAME=TRAIN,TEST or NAME=TRAIN,TEST,LABEL")
        dataset_label = parts[2] if len(parts) == 3 else label_name
        splits[dataset_name] = _read_split(
            inputs, Path(parts[0]), Path(parts[1]), dataset_label, limit_per_class, limit
        )
    prepare_process()
    from modsieve.tools.research.prototypes.workflows import ModelOptions, run_transfer_study

    options_by_name = {}
    for spec in model_specs or ["default"]:
        dataset_name, _, model_name = spec.rpartition("=")
        if dataset_name and dataset_name not in splits:
            raise ModsieveError(
                f"--model names the set {dataset_name}; the sets are {', '.join(splits)}"
            )
        options = ModelOptions(model_name, pooling, device, precision)
        options_by_name[dataset_name or model_name] = options
    print_study("transfer", run_transfer_study(splits, options_by_name), report_directory, as_json)


@commands.command("sweep")
@add_input_options
def study_sample_sizes(
    train_source: TrainArgument,
    test_source: TestArgument,
    inputs: Inputs,
    size_list: Annotated[
        str, typer.Option("--sizes", help="Numbers of examples per class.")
    ] = "5,10,50,200,500",
    draw_count: Annotated[int, typer.Option("--draws", min=1)] = 50,
    model_name: ModelOption = "default",
    label_name: LabelOption = "hate",
    pooling: PoolingOption = "mean",
    limit: LimitOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    report_directory: ReportDirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure quality by the number of examples per class."""
    numbers = _parse_numbers(size_list, "--sizes")
    if not all(number >= 1 and number.is_integer() for number in numbers):
        raise ModsieveError(f"--sizes must be positive integers, not {size_list!r}")
    sizes = list(map(int, numbers))
    split = _read_split(inputs, train_source, test_source, label_name, 2 * max(sizes), limit)
    prepare_process()
    from modsieve.tools.research.prototypes.workflows import ModelOptions, run_sample_size_study

    options = ModelOptions(model_name, pooling, device, precision)
    table = run_sample_size_study(train_source.name, split, sizes, draw_count, options)
    print_study("sweep", [table], report_directory, as_json)


@commands.command("exits")
@add_input_options
def study_early_exit(
    train_source: TrainArgument,
    test_source: TestArgument,
    inputs: Inputs,
    margin_list: Annotated[str | None, typer.Option("--margins", help="As in 0.05,0.1.")] = None,
    group_field: Annotated[
        str | None,
        create_option("--by", "FIELD", "The histogram's groups; by default the classes."),
    ] = None,
    timed_post_count: Annotated[
        int, typer.Option("--timed", min=1, help="The number of test posts to time.")
    ] = 500,
    repeats: Annotated[
        int, typer.Option("--repeats", min=1, help="Report the fastest of this many runs.")
    ] = 1,
    model_name: ModelOption = "default",
    label_name: LabelOption = "hate",
    pooling: PoolingOption = "mean",
    limit_per_class: PerClassOption = 500,
    limit: LimitOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    report_directory: ReportDirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure the quality and speed of early exit by margin, entropy and patience (PABEE)."""
    margins = _parse_numbers(margin_list, "--margins") if margin_list else None
    split = _read_split(inputs, train_source, test_source, label_name, limit_per_class, limit)
    prepare_process()
    from modsieve.tools.research.prototypes.workflows import ModelOptions, run_early_exit_study

    tables = run_early_exit_study(
        split,
        ModelOptions(model_name, pooling, device, precision),
        margins=margins,
        group_field=group_field,
        timed_post_count=timed_post_count,
        repeats=repeats,
    )
    print_study("exits", tables, report_directory, as_json)


@commands.command("layers")
@add_input_options
def study_layer_ablation(
    train_source: TrainArgument,
    test_source: TestArgument,
    inputs: Inputs,
    model_name: ModelOption = "default",
    label_name: LabelOption = "hate",
    pooling: PoolingOption = "mean",
    limit_per_class: PerClassOption = 500,
    limit: LimitOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    report_directory: ReportDirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove one layer at a time, and test the change."""
    split = _read_split(inputs, train_source, test_source, label_name, limit_per_class, limit)
    prepare_process()
    from modsieve.tools.research.prototypes.workflows import ModelOptions, run_layer_ablation

    table = run_layer_ablation(split, ModelOptions(model_name, pooling, device, precision))
    print_study("layers", [table], report_directory, as_json)


@commands.command("finetune")
@add_input_options
def finetune_classifier(
    model_name: Annotated[
        str, typer.Argument(metavar="MODEL", help="A hub name (NAME[@REV]) or a directory.")
    ],
    source: FileArgument,
    inputs: Inputs,
    output_directory: OutputDirectoryOption,
    label_name: LabelOption = "hate",
    epochs: Annotated[int, typer.Option("--epochs", min=1)] = 3,
    learning_rate: Annotated[float, typer.Option("--rate", min=0)] = 1e-5,
    batch_size: Annotated[int, typer.Option("--batch-size", min=1)] = 64,
    seed: Annotated[int, typer.Option("--seed")] = 0,
    limit: LimitOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Fine-tune an encoder or decoder on one dataset, for the other commands' --model."""
    dataset = read_labeled_dataset(inputs, source, label_name, limit)
    prepare_process()
    from modsieve.tools.research.model_names import resolve_model
    from modsieve.tools.research.prototypes.finetune import FinetuneConfig, finetune_model

    config = FinetuneConfig(epochs, learning_rate, batch_size, seed)
    tuned = finetune_model(resolve_model(model_name), dataset, config, output_directory, device)
    typer.echo(tuned.model)
