"""`--fail-under`: minimum metric values for continuous integration."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from modsieve.errors import ModsieveError
from modsieve.tools.evaluation.summary import Evaluation

METRICS = ("precision", "recall", "f1", "macro_f1", "accuracy", "auroc", "pr_auc")


@dataclass(frozen=True, slots=True)
class QualityGate:
    """A minimum for one metric."""

    minimum: float
    metric: str = "macro_f1"
    label: str | None = None
    """None applies the gate to every label that has labeled posts."""

    @classmethod
    def parse(cls, option: str) -> Self:
        """Parse `[[LABEL.]METRIC=]VALUE`, or raise `ModsieveError`.

        A value above 1 is a percentage.
        """
        name, _, value = option.rpartition("=")
        label, _, metric = name.rpartition(".")
        metric = metric.lower().replace("-", "_") or "macro_f1"
        try:
            minimum = float(value.removesuffix("%"))
        except ValueError:
            minimum = math.nan
        if metric not in METRICS or not 0 <= minimum <= 100:
            raise ModsieveError(
                f"--fail-under {option}: expected a value such as 0.8, recall=0.8 or "
                f"hate.recall=0.8; the metrics are {', '.join(METRICS)}"
            )
        if minimum > 1 or value.endswith("%"):
            minimum /= 100
        return cls(minimum, metric, label or None)

    def iter_failures(self, evaluation: Evaluation) -> Iterator[str]:
        """Yield a message for each label whose metric is below the minimum or undefined."""
        if self.label:
            names = [self.label]
        else:
            names = [name for name, result in evaluation.labels.items() if result.posts]
        for name in names or ["any label"]:
            estimate = getattr(evaluation.labels.get(name), self.metric, None)
            if estimate is None:
                yield f"{self.metric} for {name} cannot be measured on these posts"
            elif estimate.value < self.minimum:
                yield f"{self.metric} for {name} is {estimate.value:.4f}, under {self.minimum:g}"
