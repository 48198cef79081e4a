"""Parity on a GPU, with seeded random weights. The CPU cases keep the tests themselves working."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from modsieve.models.backends.base import get_backend
from modsieve.models.device import select_device
from modsieve.models.hypothesis import Hypothesis
from modsieve.models.judge import Judge
from modsieve.models.loader import load_encoder
from modsieve.models.screen import Screen, pool_layers
from modsieve.pipeline.model_io import ScreenInput
from modsieve.policy import Calibration
from tests.support.random_models import (
    create_random_checkpoint,
    create_random_hypothesis,
    create_random_texts,
)

requires_gpu = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
]
TEXTS = create_random_texts([30, 1, 7, 200, 7, 33])
LABELS = ["first", "second"]


def on_gpu(*values):
    return pytest.param(*values, marks=requires_gpu)


@pytest.fixture(scope="module")
def get_checkpoint(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    checkpoints = {}

    def get_or_create(architecture):
        if architecture not in checkpoints:
            checkpoints[architecture] = create_random_checkpoint(
                architecture, directory / architecture
            )
        return checkpoints[architecture]

    get_backend(torch.device("cpu"))  # so that its kernels use the usual cache
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("MODSIEVE_CACHE_DIR", str(directory / "cache"))
        yield get_or_create


@pytest.mark.parametrize(
    ("architecture", "device", "precision", "max_error"),
    [
        ("screen", "cpu", "fp32", 1e-3),
        on_gpu("screen", "cuda", "fp16", 0.01),
        on_gpu("screen", "cuda", "bf16", 0.05),
        on_gpu("judge", "cuda", "fp16", 0.02),
    ],
)
def test_layers_match_transformers(get_checkpoint, architecture, device, precision, max_error):
    checkpoint = get_checkpoint(architecture)
    actual = pool_layers(load_encoder(checkpoint, select_device(device, precision)), TEXTS)[:, -1]
    tokenizer = AutoTokenizer.from_pretrained(checkpoint.model)
    model = AutoModel.from_pretrained(checkpoint.model)
    for text, row in zip(TEXTS, actual, strict=True):
        with torch.inference_mode():
            expected = model(torch.tensor([tokenizer.encode(text)])).last_hidden_state[0].mean(0)
        assert (row - expected).norm() / expected.norm() < max_error


@pytest.mark.parametrize(
    ("architecture", "device", "precision"),
    [("screen", "cpu", "bf16"), on_gpu("judge", "cuda", "fp16")],
)
@pytest.mark.parametrize("merges_adapter", [False, True])
def test_tuned_judge_matches_fp32(get_checkpoint, architecture, device, precision, merges_adapter):
    reference = load_encoder(get_checkpoint(architecture), select_device("cpu", "fp32"))
    hypothesis = create_random_hypothesis("w4 w5", reference.config, reference.tokenizer, LABELS)
    expected = Judge(reference, hypothesis, LABELS).compute_logits(TEXTS)
    untuned = Judge(reference, Hypothesis(hypothesis.text), LABELS).compute_logits(TEXTS)

    encoder = load_encoder(get_checkpoint(architecture), select_device(device, precision))
    if merges_adapter:
        encoder = encoder.merge_adapters(hypothesis.to_device(encoder.device_config).adapters)
        hypothesis = replace(hypothesis, adapters={})
    actual = Judge(encoder, hypothesis, LABELS).compute_logits(TEXTS)
    assert abs(actual - expected).max() < 0.1 * abs(untuned - expected).max()


@pytest.mark.parametrize(("device", "precision"), [("cpu", "fp32"), on_gpu("cuda", "fp16")])
def test_screen_exits_match_full_depth_scores(get_checkpoint, device, precision):
    encoder = load_encoder(get_checkpoint("screen"), select_device(device, precision))
    texts = create_random_texts(list(range(1, 41)))
    prototypes = {"label": torch.randn(6, 2, 384, generator=torch.Generator().manual_seed(0))}
    uncalibrated = Calibration(screen=[(1, 0)] * 6, exits=[(0, 1)] * 6)
    margins = Screen(encoder, prototypes, {"label": uncalibrated}).compute_margins(texts)[..., 0]
    # At each layer, the lowest quarter of the margins exits.
    intercepts = -np.quantile(margins, 0.25, axis=0)
    calibration = Calibration(screen=[(1, value) for value in intercepts], exits=[(0.5, 1)] * 6)
    screen = Screen(encoder, prototypes, {"label": calibration})
    token_ids = encoder.tokenize(texts)
    zeros = np.zeros((len(texts), 1, 2), np.float32)
    inputs = ScreenInput(token_ids.lengths, (token_ids,), zeros[..., 0] == 0, zeros[..., 0], zeros)

    output = screen.score_windows(inputs)
    layer_indices = output.exit_layer[:, 0] - 1
    assert len(set(layer_indices)) > 2
    expected = (margins + intercepts)[np.arange(len(texts)), layer_indices]
    np.testing.assert_allclose(output.log_odds[:, 0], expected, atol=1e-3)
    np.testing.assert_array_equal(screen.score_windows(inputs).log_odds, output.log_odds)


@pytest.mark.parametrize("word_counts", [on_gpu([5]), on_gpu([9, 40, 3] * 4), on_gpu([150] * 20)])
def test_graph_replay_matches_eager(get_checkpoint, word_counts):
    encoder = load_encoder(get_checkpoint("judge"), select_device("cuda"))
    hypothesis = create_random_hypothesis("w4 w5", encoder.config, encoder.tokenizer, LABELS)
    judge = Judge(encoder, hypothesis, LABELS)
    texts = create_random_texts(word_counts)
    # The odd premises exit at the first exit head.
    thresholds = np.full((len(texts), len(LABELS)), -np.inf, np.float32)
    thresholds[1::2] = 100
    expected = judge.compute_logits(texts, thresholds)
    judge.capture_graphs()
    assert judge.graphs
    np.testing.assert_allclose(judge.compute_logits(texts, thresholds), expected, atol=0.02)


@pytest.mark.parametrize("architecture", [on_gpu("screen")])
def test_attention_before_ampere_matches_flash(get_checkpoint, monkeypatch, architecture):
    encoder = load_encoder(get_checkpoint(architecture), select_device("cuda"))
    expected = pool_layers(encoder, TEXTS)
    backend = get_backend(encoder.outer_tensors["words"].device)
    monkeypatch.setattr(backend, "supports_flash_attention", False)
    torch.testing.assert_close(pool_layers(encoder, TEXTS), expected, atol=0.02, rtol=0)
