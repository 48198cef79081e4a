"""Scores texts against a hypothesis, under either decision rule that the paper may have used."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.special import logsumexp

from modsieve.array_types import Float64Array
from modsieve.errors import ModsieveError
from modsieve.models.encoder import Encoder
from modsieve.models.hypothesis import Hypothesis, LinearHead
from modsieve.models.judge import Judge
from modsieve.tools.calibration.score_collection import compute_judge_logits

DecisionRule = Literal["contradiction", "all"]
"""Entailment is compared with contradiction, as in a policy, or with all other classes."""


def compute_log_odds(
    encoder: Encoder,
    hypothesis: Hypothesis,
    label_name: str,
    texts: Sequence[str],
    rule: DecisionRule = "contradiction",
) -> Float64Array:
    """Return `[texts]` log-odds. A text is predicted positive if its value is at least 0.

    Raises:
        ModsieveError: If the hypothesis does not fit the encoder, or `rule` does not apply to it.
    """
    if rule == "contradiction":
        return compute_judge_logits(Judge(encoder, hypothesis, [label_name]), texts)[:, 0]
    if hypothesis.adapters:
        raise ModsieveError(
            "--rule all needs the NLI classes, but a hypothesis with an adapter replaces them"
        )
    class_names = encoder.config.class_names
    weight = encoder.outer_tensors["classes.weight"]
    bias = encoder.outer_tensors["classes.bias"]
    heads = {str(index): LinearHead(weight[index], bias[index]) for index in range(len(bias))}
    judge = Judge(encoder, replace(hypothesis, heads=heads, exit_heads={}), list(heads))
    logits = compute_judge_logits(judge, texts)
    is_entailment = np.array([name.startswith("entail") for name in class_names])
    return np.asarray(logits[:, is_entailment.argmax()] - logsumexp(logits[:, ~is_entailment], 1))
