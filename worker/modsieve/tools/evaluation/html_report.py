"""Renders an evaluation as one self-contained HTML page."""

import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from modsieve.decisions import get_sample_weight
from modsieve.tools.evaluation import formatting
from modsieve.tools.evaluation.charts import draw_charts
from modsieve.tools.evaluation.examples import PostExample
from modsieve.tools.evaluation.predictions import Prediction, PredictionSet
from modsieve.tools.evaluation.summary import Evaluation
from modsieve.tools.metrics import Estimate

MAX_EXAMPLES_PER_KIND = 500

LabelsByKind = dict[str, list[str]]
"""Maps each kind that an example has, such as "missed", to the labels involved."""


class ExampleList(NamedTuple):
    """The contents of one filterable list of posts."""

    items: list[tuple[PostExample, LabelsByKind]]
    kinds: list[str]
    communities: list[str]
    omitted_count: int


def render_report(
    evaluation: Evaluation,
    candidate: PredictionSet[Prediction],
    baseline: PredictionSet[Prediction] | None,
    examples: Sequence[PostExample],
) -> str:
    """Return the page. It loads no external resource, and escapes all post text."""
    environment = Environment(
        loader=PackageLoader("modsieve.tools.evaluation", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["estimate"] = lambda value: isinstance(value, Estimate)
    examples_by_priority = sorted(examples, key=lambda example: -example.verdict.priority)
    return environment.get_template("report.html").render(
        evaluation=evaluation,
        formatting=formatting,
        get_sample_weight=get_sample_weight,
        charts=draw_charts(evaluation, candidate, baseline),
        changed_posts=_build_example_list(examples_by_priority, _get_change_kinds),
        errors=_build_example_list(examples, _get_error_kinds),
        nonce=secrets.token_hex(16),
    )


def _get_change_kinds(example: PostExample) -> LabelsByKind:
    if not example.baseline_prediction:
        return {}
    kind = f"{example.baseline_prediction.action} to {example.verdict.action}"
    return {kind: example.flagged_labels}


def _get_error_kinds(example: PostExample) -> LabelsByKind:
    kinds = {"missed": example.false_negatives, "false alarm": example.false_positives}
    return {kind: labels for kind, labels in kinds.items() if labels}


def _build_example_list(
    examples: Sequence[PostExample], get_kinds: Callable[[PostExample], LabelsByKind]
) -> ExampleList:
    kind_counts: Counter[str] = Counter()
    items = []
    omitted_count = 0
    for example in examples:
        kinds = get_kinds(example)
        kind_counts.update(kinds.keys())
        if any(kind_counts[kind] <= MAX_EXAMPLES_PER_KIND for kind in kinds):
            items.append((example, kinds))
        elif kinds:
            omitted_count += 1
    communities = {example.post.community for example, _ in items if example.post.community}
    return ExampleList(items, sorted(kind_counts), sorted(communities), omitted_count)
