"""The report's charts, as SVG data URIs."""

import base64
import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, PercentFormatter, StrMethodFormatter
from sklearn.metrics import precision_recall_curve

from modsieve.tools.evaluation.predictions import Prediction, PredictionSet
from modsieve.tools.evaluation.summary import Evaluation
from modsieve.tools.metrics import Outcomes, compute_reliability_curve

_FULL_WIDTH_INCHES = 8.4
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "text.parse_math": False,  # names come from the user
}


class Chart(NamedTuple):
    caption: str
    data_uri: str


def draw_charts(
    evaluation: Evaluation,
    candidate: PredictionSet[Prediction],
    baseline: PredictionSet[Prediction] | None,
) -> dict[str, list[Chart]]:
    """Return the charts for the report's `quality`, `cost` and `exits` sections."""
    with rc_context(_STYLE):  # type: ignore[arg-type]
        return {
            "quality": list(_draw_score_charts(evaluation, candidate, baseline)),
            "cost": list(_draw_cost_charts(evaluation)),
            "exits": [_draw_exit_chart(evaluation)],
        }


def _draw_score_charts(
    evaluation: Evaluation,
    candidate: PredictionSet[Prediction],
    baseline: PredictionSet[Prediction] | None,
) -> Iterator[Chart]:
    curve_axes = _create_axes("recall", "precision")
    reliability_axes = _create_axes("score", "positive rate")
    reliability_axes.plot([0, 1], [0, 1], color="0.8")
    for name, result in evaluation.labels.items():
        if not result.auroc:
            continue
        color = _get_label_color(evaluation, name)
        outcomes = candidate.get_outcomes(name)
        _plot_precision_recall(curve_axes, outcomes, color, "-", name)
        if result.precision and result.recall:
            curve_axes.plot(result.recall.value, result.precision.value, "o", color=color)
        if baseline:
            baseline_outcomes = baseline.get_outcomes(name)
            if baseline_outcomes.has_both_classes:
                _plot_precision_recall(curve_axes, baseline_outcomes, color, ":", None)
        reliability_axes.plot(*compute_reliability_curve(outcomes), ".-", color=color, label=name)
    if not curve_axes.lines:
        return
    for axes in (curve_axes, reliability_axes):
        axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    caption = "Precision against recall. Dots mark the thresholds."
    if baseline:
        caption += f" Dotted lines are “{baseline.name}”."
    yield _render_chart(curve_axes, caption)
    yield _render_chart(
        reliability_axes, "Calibration. On the grey line, 80% of posts scored 80% are positive."
    )


def _plot_precision_recall(
    axes: Axes, outcomes: Outcomes, color: str, line_style: str, label: str | None
) -> None:
    precision, recall, _ = precision_recall_curve(
        outcomes.y_true, outcomes.scores.round(3), sample_weight=outcomes.weights
    )
    precision[-1] = precision[-2]  # scikit-learn appends a precision of 1 at a recall of 0
    axes.step(recall, precision, line_style, where="post", color=color, label=label)


def _draw_cost_charts(evaluation: Evaluation) -> Iterator[Chart]:
    axes = _create_axes("seconds per 1,000 posts", "macro-F1", width=_FULL_WIDTH_INCHES)
    timed_stages = [
        (1000 / stage.cost.posts_per_second, stage) for stage in evaluation.stages if stage.cost
    ]
    timed_stages.sort(key=lambda timed_stage: timed_stage[0])
    for name in evaluation.labels:
        x_values = []
        y_values = []
        for seconds, stage in timed_stages:
            metrics = stage.labels.get(name)
            if metrics and metrics.macro_f1:
                x_values.append(seconds)
                y_values.append(metrics.macro_f1.value)
        if x_values:
            axes.plot(x_values, y_values, "o", color=_get_label_color(evaluation, name), label=name)
    if not axes.lines:
        return
    for index, (seconds, stage) in enumerate(timed_stages):
        axes.axvline(seconds, color="0.85", zorder=0)
        height = 1.01 + 0.06 * (index % 2)  # alternates, so that adjacent names do not overlap
        axes.text(seconds, height, stage.name, ha="center", transform=axes.get_xaxis_transform())
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.minorticks_off()
    x_min, x_max = axes.get_xlim()
    axes.set_xlim(x_min / 1.6, x_max * 1.6)  # includes at least one tick
    yield _render_chart(axes, "Each stage alone, and the cascade. Up and to the left is better.")


def _draw_exit_chart(evaluation: Evaluation) -> Chart:
    exits_by_bar = {"whole post": evaluation.exits}
    exits_by_bar |= {name: result.exits for name, result in evaluation.labels.items()}
    height = 1.2 + 0.32 * len(exits_by_bar)
    axes = _create_axes("fraction of posts", None, _FULL_WIDTH_INCHES, height)
    layers = sorted({item.layer for exits in exits_by_bar.values() for item in exits if item.layer})
    colors: dict[str, str | Sequence[float]] = {"rules": "0.6"}
    for layer in layers:
        colors[f"screen {layer}"] = colormaps["Blues"](0.25 + 0.7 * layer / layers[-1])
    colors["judge"] = "darkorange"
    offsets = np.zeros(len(exits_by_bar))
    for name, color in colors.items():
        fractions = [
            sum(item.share for item in exits if item.name == name)
            for exits in exits_by_bar.values()
        ]
        if any(fractions):
            axes.barh(list(exits_by_bar), fractions, left=offsets, color=color, label=name)
            offsets += fractions
    axes.invert_yaxis()
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _render_chart(axes, "The stage, and the screen's layer, at which each label exits.")


def _get_label_color(evaluation: Evaluation, label: str) -> str:
    return f"C{list(evaluation.labels).index(label)}"


def _create_axes(
    x_label: str, y_label: str | None, width: float = _FULL_WIDTH_INCHES / 2, height: float = 3.6
) -> Axes:
    axes = Figure((width, height), layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)
    if y_label:
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return axes


def _render_chart(axes: Axes, caption: str) -> Chart:
    figure = axes.get_figure()
    assert isinstance(figure, Figure)
    figure.legend(loc="outside lower center", ncols=int(figure.get_figwidth()))
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return Chart(caption, f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}")
