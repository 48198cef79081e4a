"""The shipped policies' architectures with seeded random weights, for a machine with no network.

Random weights know nothing about a post, so the exit thresholds are set to let posts exit at the
rates at which the trained screen does on ordinary tweets.
"""

import numpy as np
import torch

from modsieve.models.device import select_device
from modsieve.models.hypothesis import save_hypothesis
from modsieve.models.loader import load_encoder
from modsieve.models.screen import Screen
from modsieve.models.tensor_files import write_tensor_file
from modsieve.policy import SHIPPED_DIRECTORY, Calibration, Policy
from modsieve.policy.writer import save_policy
from modsieve.text.normalizer import normalize_text
from tests.support.random_models import create_random_checkpoint, create_random_hypothesis

_LABEL_NAMES = ["hate", "abuse", "threat", "profane", "offensive"]
_HYPOTHESIS = "this contains hateful abusive threatening or offensive language"
_ACTIVE_FRACTIONS = (0.2, 0.1, 0.07, 0.05, 0.04, 0.022)  # after each layer; the last is judged
_FLAGGED_FRACTION = 0.06  # flagged posts cost more, because they get evidence
_CALIBRATION_POSTS = 4000


def create_random_policies(texts, tokenizer, output_directory, device):
    """Write substitutes for `default` and `fast`, and return their directories by name."""
    device_config = select_device(device)
    screen_model = create_random_checkpoint("screen", output_directory / "screen", tokenizer)
    judge_model = create_random_checkpoint("judge", output_directory / "judge", tokenizer)
    encoder = load_encoder(screen_model, device_config)
    shape = (encoder.config.num_layers, 2, encoder.config.hidden_size)
    prototypes = {name: torch.randn(shape) for name in _LABEL_NAMES}
    prototype_file = write_tensor_file(output_directory, "prototypes", prototypes, screen_model)
    labels = {
        name: {"meaning": f"is {name}", "prototypes": prototype_file, "calibration": calibration}
        for name, calibration in _fit_calibrations(encoder, prototypes, texts).items()
    }
    labels["offensive"]["action"] = "allow"
    rules = [SHIPPED_DIRECTORY / "files" / "rules.toml"]
    fast = Policy(name="fast", screen=screen_model, rules=rules, labels=labels)

    judge_config = load_encoder(judge_model, device_config).config
    hypothesis = create_random_hypothesis(_HYPOTHESIS, judge_config, tokenizer, _LABEL_NAMES)
    tuned_file = save_hypothesis(hypothesis, judge_model, output_directory)
    judged_labels = {
        name: {"hypothesis": _HYPOTHESIS, "tuned": tuned_file} for name in _LABEL_NAMES[:3]
    }
    default = fast.with_overrides(name="default", judge=judge_model, labels=judged_labels)
    for policy in (default, fast):
        save_policy(policy, output_directory / policy.name)
    return {policy.name: output_directory / policy.name for policy in (default, fast)}


def _fit_calibrations(encoder, prototypes, texts):
    layer_count = encoder.config.num_layers
    negative_exits = [(0.5, 1)] * layer_count  # log-odds below 0 exit
    # The judge's logit gets no weight, which also disables its early exit.
    exit_at_once = Calibration(
        screen=[(0, -9)] * layer_count, exits=negative_exits, judge=(0, 1, -1)
    )
    calibrations = dict.fromkeys(prototypes, exit_at_once)
    samples = [normalize_text(text)[:400] for text in texts[:_CALIBRATION_POSTS]]
    margins = Screen(encoder, prototypes, calibrations).compute_margins(samples)

    active_margins = margins[:, :, _LABEL_NAMES.index("hate")]
    coefficients = []
    for layer_index, fraction in enumerate(_ACTIVE_FRACTIONS):
        active_count = max(1, round(fraction * len(samples)))
        threshold = float(np.sort(active_margins[:, layer_index])[-active_count])
        active_margins = active_margins[active_margins[:, layer_index] >= threshold]
        coefficients.append((1, -threshold))
    calibrations["hate"] = exit_at_once.model_copy(update={"screen": coefficients})

    first_margins = margins[:, 0, _LABEL_NAMES.index("offensive")]
    threshold = float(np.quantile(first_margins, 1 - _FLAGGED_FRACTION))
    calibrations["offensive"] = Calibration(
        screen=[(1, -threshold)] * layer_count, exits=[(0.5, 0.5)] * layer_count
    )
    return calibrations
