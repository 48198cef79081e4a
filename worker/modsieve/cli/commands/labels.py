"""`modsieve label add`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modsieve.cli.inputs import Inputs, add_input_options, build_missing_labels_error, create_option
from modsieve.cli.options import DeviceOption, PrecisionOption, prepare_process
from modsieve.cli.output import JsonOption, print_stderr, print_table, should_write_json, write_json
from modsieve.decisions import deduplicate_decisions
from modsieve.errors import ModsieveError
from modsieve.posts import Post
from modsieve.verdicts import Action

if TYPE_CHECKING:
    from modsieve.tools.custom_labels.workflow import LabelReport

app = typer.Typer()
commands = typer.Typer(help="Add custom labels.", no_args_is_help=True)
app.add_typer(commands, name="label")

_MAX_TRAFFIC_POSTS = 100_000
_POSITIVE_VALUES = ("1", "true", "yes", "y", "positive")
_NEGATIVE_VALUES = (
    "0", "false", "no", "n", "negative", "ham", "ok", "none", "clean", "normal", "safe",
)  # fmt: skip
_EVALUATION_METHODS = {
    "examples": "cross-validated on the examples",
    "traffic": "against the judge's labels",
}


@commands.command("add")
@add_input_options
def add_custom_label(
    policy_name: Annotated[
        str, typer.Argument(metavar="POLICY", help="A policy's TOML file or directory.")
    ],
    name: Annotated[str, typer.Argument(help="The label's name, as in spam.")],
    inputs: Inputs,
    hypothesis: Annotated[
        str | None, create_option("--hypothesis", "SENTENCE", "True only of the posts to flag.")
    ] = None,
    example_sources: Annotated[
        list[Path] | None,
        create_option("--examples", "FILE", "Posts with a column NAME or `label`."),
    ] = None,
    traffic_source: Annotated[
        Path | None,
        create_option("--traffic", "FILE", "A representative sample of unlabeled posts."),
    ] = None,
    judge_sample_size: Annotated[
        int,
        typer.Option(
            "--judge-sample", min=100, help="Without examples: how many posts the judge labels."
        ),
    ] = 1_500,
    tuned_path: Annotated[
        Path | None, create_option("--tuned", "FILE", "A file from `modsieve hypothesis`.")
    ] = None,
    meaning: Annotated[
        str | None, typer.Option("--meaning", help='Completes "This post ..." in explanations.')
    ] = None,
    action: Annotated[
        Action | None, typer.Option("--action", help="For a flagged post.  [default: review]")
    ] = None,
    should_replace: Annotated[
        bool, typer.Option("--replace", help="Retrain a label that the policy already has.")
    ] = False,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Add a label from a sentence, examples or both, and report its expected quality and cost."""
    from modsieve.policy import find_policy, load_policy
    from modsieve.tools.custom_labels.request import LabelRequest, validate_label_name

    policy_path = find_policy(policy_name)
    validate_label_name(name, load_policy(policy_path), allow_existing=should_replace)
    hypothesis = " ".join((hypothesis or "").split()) or None
    has_hypothesis = bool(hypothesis or tuned_path)
    if not has_hypothesis and not example_sources:
        raise ModsieveError("pass --hypothesis with a sentence, --examples with a file, or both")
    examples, unlabeled_posts = _read_examples(inputs, example_sources or [], name, has_hypothesis)
    request = LabelRequest(
        name=name,
        hypothesis=hypothesis,
        tuned_path=tuned_path,
        examples=examples,
        traffic=unlabeled_posts + _read_traffic(inputs, traffic_source),
        judge_sample_size=judge_sample_size,
        meaning=meaning,
        action=action,
    )
    prepare_process()
    from modsieve.tools.custom_labels.workflow import add_label

    report = add_label(policy_path, request, device, precision)
    if should_write_json(as_json):
        write_json(report)
    else:
        print_table(["Expect", ""], _format_report(report), f"Added {name} to {policy_path}")
    print_stderr(f"Changed {policy_path}: {'; '.join(report.changes)}.")
    for note in report.notes:
        print_stderr(note)


def _read_examples(
    inputs: Inputs, sources: list[Path], label_name: str, has_hypothesis: bool
) -> tuple[list[Post], list[Post]]:
    """Return the posts that have the label, and those that do not."""
    if not (inputs.layout.positive or inputs.layout.negative):
        # The label's name is a common value, as in `spam` and `not spam`.
        spellings = {label_name, label_name.replace("_", " "), label_name.replace("-", " ")}
        negations = map("".join, product(("not", "non", "no"), " _-", spellings))
        inputs.layout = replace(
            inputs.layout,
            positive=(*_POSITIVE_VALUES, *spellings),
            negative=(*_NEGATIVE_VALUES, *negations),
        )
    entries = inputs.read_entries(sources, [label_name])
    posts = list(deduplicate_decisions(entry.post for entry in entries))
    labeled_posts = [post for post in posts if label_name in post.labels]
    unlabeled_posts = [post for post in posts if label_name not in post.labels]
    if sources and not labeled_posts:
        # Only a file of bare texts is accepted as traffic. Otherwise a column was probably missed.
        has_other_columns = any(post.labels or post.meta for post in posts)
        if not posts or inputs.bad_row_count or has_other_columns or not has_hypothesis:
            raise build_missing_labels_error([label_name])
    if unlabeled_posts:
        print_stderr(
            f"{len(unlabeled_posts):,} posts have no label for {label_name}, "
            "and are used as traffic"
        )
    return labeled_posts, unlabeled_posts


def _read_traffic(inputs: Inputs, source: Path | None) -> list[Post]:
    if source is None:
        return []
    posts = list(islice(inputs.read_posts(source), _MAX_TRAFFIC_POSTS))
    if not posts:
        raise ModsieveError(f"{source} contains no posts")
    return posts


def _format_report(report: "LabelReport") -> Iterator[tuple[str, str]]:
    metrics = report.quality
    if metrics:
        yield "macro-F1", f"{metrics.macro_f1}, {_EVALUATION_METHODS[report.learned_from]}"
        yield "precision", str(metrics.precision or "nothing was flagged")
        yield "recall", f"{metrics.recall}, of {metrics.positives:,} posts"
    else:
        yield "quality", "unknown without examples"
    yield "background posts flagged", f"{report.flagged:.1%}"
    yield "background posts sent to the judge", f"{report.judged:.1%}"
    if report.screen:
        yield "screen", f"{report.screen}; mean exit layer {report.mean_layer}"
    yield "hypothesis", report.hypothesis or "none, so the screen decides"
    yield (
        "posts per second",
        f"about {report.posts_a_second:,.0f} on this machine; "
        f"previously {report.posts_a_second_before:,.0f}",
    )
