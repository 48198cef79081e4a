"""Synthetic classifier outcomes."""

import numpy as np

from modsieve.tools.metrics import Outcomes


def simulate_outcomes(size, seed, weights=None):
    """Return outcomes whose scores are calibrated by construction and have many ties."""
    generator = np.random.default_rng(seed)
    scores = generator.beta(0.4, 0.9, size).round(2)
    return Outcomes.from_arrays(generator.random(size) < scores, scores >= 0.5, scores, weights)
