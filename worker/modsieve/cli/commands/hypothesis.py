"""`modsieve hypothesis`: rank, tune and analyze the judge's hypotheses."""

from pathlib import Path
from typing import Annotated, Literal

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

app = typer.Typer()
commands = typer.Typer(help="Rank, tune and analyze the judge's hypotheses.", no_args_is_help=True)
app.add_typer(commands, name="hypothesis")

PAPER_SENTENCE = "this sentence contains hateful entries or offensive language"
_TUNED_HELP = "A file from `tune`, `import` or `mix`; or a policy, for the hypothesis of --label."

TunedArgument = Annotated[str, typer.Argument(metavar="TUNED", help=_TUNED_HELP)]
SentenceOption = Annotated[str, create_option("--hypothesis", "SENTENCE", "The plain hypothesis.")]
ModelOption = Annotated[
    str | None,
    create_option("--model", "NAME[@REV]|DIR", "An NLI model.  [default: roberta-large-mnli]"),
]
RuleOption = Annotated[
    Literal["contradiction", "all"],
    typer.Option("--rule", help="The classes that entailment must outweigh."),
]


@commands.command("rank")
@add_input_options
def rank_hypotheses(
    source: FileArgument,
    sentences: Annotated[list[str], typer.Argument(metavar="SENTENCE...")],
    inputs: Inputs,
    label_name: LabelOption = "hate",
    metric: Annotated[
        Literal["accuracy", "macro_f1", "auroc"],
        typer.Option("--by", help="auroc suits `label add`, which sets the threshold itself."),
    ] = "accuracy",
    rule: RuleOption = "contradiction",
    limit: LimitOption = None,
    model_name: ModelOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    report_directory: ReportDirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank plain sentences on labeled posts."""
    dataset = read_labeled_dataset(inputs, source, label_name, limit)
    prepare_process()
    from modsieve.tools.research.hypotheses.workflows import JudgeOptions, run_ranking

    options = JudgeOptions(model_name, device, precision)
    table = run_ranking(dataset, sentences, metric, rule, options)
    print_study("rank", [table], report_directory, as_json)


@commands.command("tune")
@add_input_options
def tune_sentence(
    source: FileArgument,
    inputs: Inputs,
    output_directory: OutputDirectoryOption,
    sentence: SentenceOption = PAPER_SENTENCE,
    label_name: LabelOption = "hate",
    adapter_rank: Annotated[
        int,
        typer.Option(
            "--adapter-rank", min=0, max=64, help="8 adds an adapter, which converges much faster."
        ),
    ] = 0,
    epochs: Annotated[int, typer.Option("--epochs", min=1)] = 1,
    limit: LimitOption = None,
    model_name: ModelOption = None,
    device: DeviceOption = "auto",
    report_directory: ReportDirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Tune a sentence's embeddings on the frozen judge, and test them on held-out posts.

    After an interruption, the same command resumes from its checkpoint.
    """
    dataset = read_labeled_dataset(inputs, source, label_name, limit)
    prepare_process()
    from modsieve.tools.research.hypotheses.workflows import JudgeOptions, run_tuning

    options = JudgeOptions(model_name, device)
    path, table = run_tuning(
        dataset, sentence, output_directory, options, adapter_rank=adapter_rank, epochs=epochs
    )
    print_stderr(f"wrote {path}")
    print_study("tune", [table], report_directory, as_json)


@commands.command("read")
def show_nearest_words(
    tuned_source: TunedArgument,
    word_count: Annotated[
        int, typer.Option("--words", min=1, max=100, help="The number of words per token.")
    ] = 5,
    label_name: LabelOption = "hate",
    model_name: ModelOption = None,
    report_directory: ReportDirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show each embedding's nearest words, before and after tuning."""
    prepare_process()
    from modsieve.tools.research.hypotheses.workflows import JudgeOptions, run_nearest_words

    table = run_nearest_words(tuned_source, label_name, word_count, JudgeOptions(model_name))
    print_study("read", [table], report_directory, as_json)


@commands.command("ablate")
@add_input_options
def ablate_hypothesis(
    tuned_source: TunedArgument,
    source: FileArgument,
    inputs: Inputs,
    mode: Annotated[
        Literal["isolated", "individual", "cumulative", "all", "none"], typer.Option("--mode")
    ] = "all",
    combinations: Annotated[
        list[str] | None,
        create_option(
            "--combine", "TOKENS", "Only these tuned, as in 3,5,6 or hateful,or. Repeatable."
        ),
    ] = None,
    group_fields: Annotated[
        list[str] | None,
        create_option("--by", "FIELD", "Also compare them by this column's values."),
    ] = None,
    label_name: LabelOption = "hate",
    rule: RuleOption = "contradiction",
    limit: LimitOption = None,
    model_name: ModelOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    report_directory: ReportDirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure each tuned token's contribution, and test combinations against plain and tuned."""
    dataset = read_labeled_dataset(inputs, source, label_name, limit)
    prepare_process()
    from modsieve.tools.research.hypotheses.workflows import JudgeOptions, run_ablation

    tables = run_ablation(
        tuned_source,
        dataset,
        JudgeOptions(model_name, device, precision),
        mode=mode,
        combinations=combinations or (),
        group_fields=group_fields or (),
        rule=rule,
    )
    print_study("ablate", tables, report_directory, as_json)


@commands.command("mix")
def mix_tokens(
    output_directory: OutputDirectoryOption,
    tuned_source: Annotated[str | None, create_option("--tuned", "TUNED", _TUNED_HELP)] = None,
    kept_tokens: Annotated[
        str | None, create_option("--keep", "TOKENS", "The tuned tokens to use.  [default: all]")
    ] = None,
    sentence: Annotated[
        str | None, create_option("--hypothesis", "SENTENCE", "The sentence to insert them into.")
    ] = None,
    blend_specs: Annotated[
        list[str] | None,
        create_option("--blend", "TOKEN=WORDS", "A mean of words, as in hateful=racist,sexist."),
    ] = None,
    label_name: LabelOption = "hate",
    model_name: ModelOption = None,
) -> None:
    """Build a hypothesis from plain, tuned and blended tokens, and print its path."""
    if not tuned_source and (kept_tokens or not sentence):
        raise ModsieveError("pass --tuned, or --hypothesis with --blend")
    blends = dict(map(_parse_blend, blend_specs or ()))
    prepare_process()
    from modsieve.tools.research.hypotheses.workflows import JudgeOptions, mix_hypothesis

    path = mix_hypothesis(
        output_directory,
        JudgeOptions(model_name),
        source=tuned_source,
        label_name=label_name,
        kept_tokens=kept_tokens,
        text=sentence,
        blends=blends,
    )
    typer.echo(path)


def _parse_blend(spec: str) -> tuple[str, list[str]]:
    selector, _, word_list = spec.partition("=")
    words = word_list.split(",")
    if not all(word.strip() for word in words):
        raise ModsieveError(f"--blend must have the form TOKEN=WORD,WORD, not {spec!r}")
    return selector, words


@commands.command("import")
def import_tensor(
    tensor_path: Annotated[Path, typer.Argument(metavar="TENSOR", exists=True, dir_okay=False)],
    output_directory: OutputDirectoryOption,
    sentence: SentenceOption = PAPER_SENTENCE,
    model_name: ModelOption = None,
) -> None:
    """Convert a saved tensor, such as the authors' VIRTUAL_TOKENS.pt, and print the new path."""
    prepare_process()
    from modsieve.tools.research.hypotheses.workflows import JudgeOptions, import_hypothesis

    typer.echo(import_hypothesis(tensor_path, sentence, output_directory, JudgeOptions(model_name)))
