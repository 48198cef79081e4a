import numpy as np
import pytest

from modsieve.tools.calibration.score_collection import LabelScores


@pytest.fixture(scope="session")
def simulate_population():
    """Return a sampler of `(scores, y_true)`. Noise falls with depth, and is least in the judge."""

    def sample(count, seed, positive_rate=0.3):
        rng = np.random.default_rng(seed)
        y_true = rng.random(count) < positive_rate
        noise = rng.normal(size=(count, 4)) * [0.9, 0.7, 0.5, 0.3]
        signal = y_true[:, None] + noise + 0.2 * rng.normal(size=(count, 1))
        no_match = np.zeros(count, np.bool_)
        return LabelScores(signal[:, :3], signal[:, 3], np.ones(count), no_match, no_match), y_true

    return sample
