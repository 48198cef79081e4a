"""`modsieve eval`"""

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modsieve.cli.inputs import FilesArgument, Inputs, add_input_options, create_option
from modsieve.cli.options import DeviceOption, PolicyOption, PrecisionOption, prepare_process
from modsieve.cli.output import (
    JsonOption,
    create_console,
    format_cell,
    print_stderr,
    print_table,
    should_write_json,
    write_json,
)

if TYPE_CHECKING:
    from modsieve.moderator import Moderator
    from modsieve.policy import Policy
    from modsieve.tools.evaluation.summary import Evaluation

app = typer.Typer()

QUALITY_GATE_STATUS = 4
_MAX_PRINTED_CHANGES = 10


@app.command("eval")
@add_input_options
def evaluate_command(
    context: typer.Context,
    files: FilesArgument,
    inputs: Inputs,
    policy: PolicyOption = "default",
    baseline_policy: Annotated[
        str | None, create_option("--against", "NAME|PATH", "Compare with this policy.")
    ] = None,
    baseline_verdicts: Annotated[
        Path | None,
        create_option("--against-verdicts", "FILE|topic:NAME", "Compare with published verdicts."),
    ] = None,
    baseline_scores: Annotated[
        list[str] | None,
        create_option(
            "--against-score",
            "[LABEL=]FIELD[:THRESHOLD]",
            "Compare with another classifier's score in `meta`. Repeat it for several.",
        ),
    ] = None,
    default_score_threshold: Annotated[
        float,
        create_option("--against-threshold", "P", "For a score without a threshold.", min=0, max=1),
    ] = 0.5,
    slice_fields: Annotated[
        list[str] | None,
        create_option("--slice", "FIELD", "Split by this `meta` field. Repeatable."),
    ] = None,
    stage_sample_size: Annotated[
        int, create_option("--stage-sample", "N", "Run each stage alone on this many posts.", min=0)
    ] = 300,
    quality_gates: Annotated[
        list[str] | None,
        create_option(
            "--fail-under",
            "[[LABEL.]METRIC=]VALUE",
            "Exit with status 4 below this, as in hate.recall=0.8. A bare value is macro-F1.",
        ),
    ] = None,
    report_path: Annotated[
        Path | None, create_option("--report", "F.html", "Write a report.")
    ] = None,
    export_path: Annotated[
        Path | None, create_option("--export", "F.csv", "Write every error and changed post.")
    ] = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Measure a policy's quality and cost, or compare it with a baseline.

    Verdicts from `replay` are evaluated as stored, unless --policy is passed.
    """
    baselines = [value for value in (baseline_policy, baseline_verdicts, baseline_scores) if value]
    if len(baselines) > 1:
        raise typer.BadParameter("pass one of --against, --against-verdicts and --against-score")

    from modsieve.tools.evaluation import runner

    def load_moderator(loaded_policy: "Policy") -> "Moderator":
        prepare_process()
        from modsieve.moderator import Moderator

        return Moderator.load(loaded_policy, device=device, precision=precision)

    policy_source = context.get_parameter_source("policy")
    config = runner.EvaluationConfig(
        sources=files,
        policy=policy,
        use_stored_verdicts=policy_source is None or policy_source.name != "COMMANDLINE",
        baseline_policy=baseline_policy,
        baseline_verdicts=baseline_verdicts,
        baseline_scores=baseline_scores or (),
        default_score_threshold=default_score_threshold,
        slice_fields=slice_fields or (),
        stage_sample_size=stage_sample_size,
        quality_gates=quality_gates or (),
        report_path=report_path,
        export_path=export_path,
    )
    result = runner.run_evaluation(config, inputs, load_moderator)
    if should_write_json(as_json):
        write_json(result.evaluation)
        for note in result.evaluation.notes:
            print_stderr(note)
    else:
        _print_evaluation(result.evaluation)
    runner.write_output_files(config, result)
    for path in config.output_paths:
        print_stderr(f"Wrote {path}")
    if result.gate_failures:
        print_stderr("\n".join(result.gate_failures))
        raise typer.Exit(QUALITY_GATE_STATUS)


def _print_evaluation(evaluation: "Evaluation") -> None:
    """Print the most important results last, where they stay on the screen."""
    from modsieve.tools.evaluation import formatting
    from modsieve.tools.metrics import Estimate

    def format_value(value: formatting.Cell) -> object:
        if not isinstance(value, Estimate):
            return value
        interval = format_cell(f" {100 * value.low:z.0f}..{100 * value.high:z.0f}", "dim")
        return format_cell(f"{100 * value.value:.1f}") + interval

    tables = chain(
        formatting.build_exit_tables(evaluation),
        formatting.build_cost_tables(evaluation),
        formatting.build_quality_tables(evaluation),
        formatting.build_slice_tables(evaluation),
        formatting.build_paired_test_tables(evaluation),
        formatting.build_community_tables(evaluation),
        formatting.build_difference_tables(evaluation),
        formatting.build_action_tables(evaluation),
    )
    for table in tables:
        print_table(
            table.columns, [list(map(format_value, row)) for row in table.rows], table.title
        )
    if evaluation.comparison and evaluation.comparison.changes:
        changes = evaluation.comparison.changes[:_MAX_PRINTED_CHANGES]
        print_table(
            ["id", "before", "now", "why"],
            [[change.post_id, change.before, change.after, change.why] for change in changes],
            "The first changed posts (--export writes them all)",
        )
    console = create_console()
    for sentence in formatting.summarize_comparison(evaluation):
        console.print(format_cell(sentence))
    for sentence in formatting.summarize_policy(evaluation):
        console.print(format_cell(sentence))
    for note in evaluation.notes:
        console.print(format_cell(note, "yellow"))
