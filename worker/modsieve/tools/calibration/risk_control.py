"""Statistical tests on weighted samples.

Bounds follow Learn then Test (Angelopoulos et al. 2021), with fixed-sequence testing.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy.stats import binom

from modsieve.array_types import BoolArray, Float64Array

T = TypeVar("T")

_BOOTSTRAP_SAMPLES = 300


def compute_effective_size(weights: Float64Array) -> int:
    """Return Kish's effective sample size, which is the row count if all weights are equal."""
    return round(float(weights.sum() ** 2 / np.square(weights).sum()))


@dataclass(frozen=True)
class ErrorBound:
    """The claim that an error rate is at most `max_rate`, tested on rows that have `weights`."""

    max_rate: float
    confidence: float
    weights: Float64Array

    @property
    def sample_size(self) -> int:
        """The effective number of rows."""
        return compute_effective_size(self.weights)

    @property
    def required_size(self) -> int:
        """The smallest sample that can certify the bound, which it does if it has no error."""
        return math.ceil(math.log(1 - self.confidence) / math.log(1 - self.max_rate))

    def compute_rate(self, is_error: BoolArray) -> float:
        """Return the observed error rate."""
        return float(np.average(is_error, weights=self.weights))

    def is_certified(self, is_error: BoolArray) -> bool:
        """Return whether the rate is significantly below `max_rate`."""
        error_count = math.ceil(self._estimate_error_count(is_error))
        return bool(binom.cdf(error_count, self.sample_size, self.max_rate) <= 1 - self.confidence)

    def is_violated(self, is_error: BoolArray) -> bool:
        """Return whether the rate is significantly above `max_rate`."""
        error_count = math.floor(self._estimate_error_count(is_error))
        p_value = binom.sf(error_count - 1, self.sample_size, self.max_rate)
        return bool(p_value <= 1 - self.confidence)

    def select_last_certified(
        self, candidates: Iterable[T], find_errors: Callable[[T], BoolArray]
    ) -> T | None:
        """Test `candidates` from the safest on, and return the one before the first that fails."""
        selected = None
        for candidate in candidates:
            if not self.is_certified(find_errors(candidate)):
                break
            selected = candidate
        return selected

    def explain_failure(self, error_name: str, class_name: str) -> str:
        """Explain why no candidate is certified, as in `("extra misses", "positive")`."""
        summary = (
            f"cannot bound {error_name} at {self.max_rate:.2%} with "
            f"{self.sample_size:,} {class_name} posts"
        )
        if self.sample_size < len(self.weights):
            summary += " after audit weighting"
        if self.sample_size < self.required_size:
            return (
                f"too little data: {summary} (that takes {self.required_size:,} {class_name} posts)"
            )
        return f"{summary} (no candidate setting has few enough errors)"

    def _estimate_error_count(self, is_error: BoolArray) -> float:
        return round(self.compute_rate(is_error) * self.sample_size, 6)


def is_significantly_positive(
    compute_statistic: Callable[[Float64Array], float], weights: Float64Array, confidence: float
) -> bool:
    """Test a function of row weights against 0, with a seeded, one-sided Bayesian bootstrap."""
    rng = np.random.default_rng(0)
    statistics = [
        compute_statistic(weights * rng.exponential(size=len(weights)))
        for _ in range(_BOOTSTRAP_SAMPLES)
    ]
    return bool(np.quantile(statistics, 1 - confidence) > 0)
