"""The judge exits early only where its remaining layers would not change the decision."""

import numpy as np
import pytest

from modsieve.models.device import select_device
from modsieve.models.hypothesis import Hypothesis
from modsieve.models.judge import Judge
from modsieve.models.loader import load_encoder
from modsieve.tools.training.exit_heads import fit_exit_heads
from modsieve.tools.training.phrases import generate_synthetic_examples

HYPOTHESIS_TEXT = "Someone gets hurt."
LABEL_NAMES = ["hurt"]


@pytest.fixture(scope="module")
def texts():
    return sorted({text for text, _ in generate_synthetic_examples(seed=5)})[::16]


@pytest.fixture(scope="module")
def judge(small_judge, texts):
    encoder = load_encoder(small_judge, select_device("cpu"))
    zero_shot_judge = Judge(encoder, Hypothesis(HYPOTHESIS_TEXT), LABEL_NAMES)
    exit_heads = fit_exit_heads(zero_shot_judge, texts[::2])
    return Judge(encoder, Hypothesis(HYPOTHESIS_TEXT, exit_heads=exit_heads), LABEL_NAMES)


def test_exits_agree_with_full_depth(judge, texts):
    unseen_texts = texts[1::4]
    full_logits = judge.compute_logits(unseen_texts)
    threshold = np.median(full_logits)
    logits = judge.compute_logits(unseen_texts, np.full_like(full_logits, threshold))
    has_exited = np.abs(logits - full_logits) > 1e-3
    assert has_exited.mean() > 0.2
    assert (logits[has_exited] < threshold).all()
    assert ((logits > threshold) == (full_logits > threshold)).mean() > 0.95


def test_layers_are_skipped_only_if_all_premises_exit(judge):
    def count_completed_steps(thresholds):
        return sum(1 for _ in judge.iter_layers(["nice day", "bad day"], thresholds))

    # The second layer has the first exit head, and the generator returns in that step.
    assert count_completed_steps(np.float32([[99], [99]])) == 1
    assert count_completed_steps(np.float32([[99], [-99]])) == 6
    assert count_completed_steps(None) == 6
