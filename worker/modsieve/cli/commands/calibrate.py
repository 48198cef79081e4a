"""`modsieve calibrate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from modsieve.cli.inputs import FilesArgument, Inputs, add_input_options
from modsieve.cli.options import DeviceOption, PolicyOption, load_moderator
from modsieve.cli.output import JsonOption, print_stderr, print_table, should_write_json, write_json

if TYPE_CHECKING:
    from modsieve.tools.calibration.report import LabelMetrics, LabelReport
    from modsieve.tools.calibration.runner import CalibrationRun

app = typer.Typer()

_METRIC_COLUMNS = ["macro-F1", "recall", "flagged", "blocked", "judged", "mean layer"]


def _create_fraction_option(flag: str, help_text: str) -> Any:
    return typer.Option(flag, min=1e-6, max=0.999, metavar="FRACTION", help=help_text)


@app.command()
@add_input_options
def calibrate(
    files: FilesArgument,
    inputs: Inputs,
    policy: PolicyOption = "default",
    output_directory: Annotated[
        Path | None, typer.Option("--out", help="The output directory, which may be the policy's.")
    ] = None,
    label_names: Annotated[
        list[str] | None, typer.Option("--label", help="Calibrate only this label.")
    ] = None,
    traffic_path: Annotated[
        Path | None,
        typer.Option("--traffic", help="Unlabeled production posts, for costs and flag rates."),
    ] = None,
    extra_misses: Annotated[
        float, _create_fraction_option("--extra-misses", "Of positives, missed by early exit.")
    ] = 0.02,
    extra_flags: Annotated[
        float, _create_fraction_option("--extra-flags", "Of negatives, flagged by early exit.")
    ] = 0.02,
    false_blocks: Annotated[
        float, _create_fraction_option("--false-blocks", "Of negatives, blocked.")
    ] = 0.001,
    confidence: Annotated[
        float, _create_fraction_option("--confidence", "For each bound and significance test.")
    ] = 0.95,
    max_flag_rate: Annotated[
        float | None, _create_fraction_option("--max-flag-rate", "Of traffic, flagged by a label.")
    ] = None,
    match_scores: Annotated[
        list[str] | None,
        typer.Option(
            "--match-score",
            metavar="LABEL=FIELD[:THRESHOLD]",
            help="Flag as many posts as this score in their meta does.",
        ),
    ] = None,
    block_labels: Annotated[
        list[str] | None,
        typer.Option(
            "--block", metavar="LABEL", help="Fit a block threshold for a label that has none."
        ),
    ] = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Fit a policy's scores, exits and thresholds to your labeled posts.

    A setting that the posts cannot improve is kept.
    """
    moderator = load_moderator(policy, device)
    from modsieve.policy.writer import check_not_shipped, save_policy
    from modsieve.tools.calibration.runner import (
        CalibrationConfig,
        calibrate_policy,
        select_label_names,
    )
    from modsieve.tools.calibration.thresholds import CalibrationTarget

    if output_directory:
        check_not_shipped(output_directory)
    target = CalibrationTarget(
        extra_misses, extra_flags, false_blocks, max_flag_rate=max_flag_rate, confidence=confidence
    )
    config = CalibrationConfig(target, label_names or (), block_labels or (), match_scores or ())
    posts = inputs.read_labeled_posts(files, select_label_names(moderator.policy, config))
    traffic = list(inputs.read_posts(traffic_path)) if traffic_path else []
    run = calibrate_policy(moderator, posts, traffic, config)
    _print_run(run, "the traffic" if traffic else "the labeled posts", as_json)
    if output_directory is None:
        print_stderr("Nothing was written: add --out DIRECTORY to save the policy.")
        return
    save_policy(run.policy.with_overrides(name=output_directory.resolve().name), output_directory)
    print_stderr(f"Wrote {output_directory}")


def _print_run(run: "CalibrationRun", sample_name: str, as_json: bool) -> None:
    for warning in run.warnings:
        print_stderr(f"warning: {warning}")
    for report in run.reports:
        if should_write_json(as_json):
            write_json(report)
        else:
            _print_label_table(report)
        for warning in report.warnings:
            print_stderr(f"warning: {report.label}: {warning}")
    print_stderr(
        f"On {sample_name}, old policy -> new: "
        f"judged {run.before.judged:.1%} -> {run.after.judged:.1%}, "
        f"reviewed or blocked {run.before.action_rate:.1%} -> {run.after.action_rate:.1%}"
    )


def _print_label_table(report: "LabelReport") -> None:
    rows = [
        ["old policy", *_format_metrics(report.before)],
        ["new policy", *_format_metrics(report.after)],
    ]
    for point in report.trade_off:
        metrics = _format_metrics(point)
        if metrics != _format_metrics(report.after):
            rows.append([f"--extra-misses {point.extra_misses}", *metrics])
    title = (
        f"{report.label}: {report.posts:,} posts, {report.positive:,} positive; "
        f"{_format_changes(report)}"
    )
    print_table(["", *_METRIC_COLUMNS], rows, title)


def _format_metrics(metrics: "LabelMetrics") -> list[float | str]:
    rates = [f"{rate:.2%}" for rate in (metrics.flag_rate, metrics.block_rate, metrics.judged)]
    return [metrics.macro_f1, metrics.recall, *rates, metrics.mean_layer]


def _format_changes(report: "LabelReport") -> str:
    changes = []
    for key in report.changed:
        if key.startswith("calibration."):
            changes.append(f"new {key}")
        else:
            changes.append(f"{key} {getattr(report.before, key)} -> {getattr(report.after, key)}")
    return ", ".join(changes) or "unchanged"
