"""The forward pass against transformers, on the same real weights."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from modsieve.models.backends import cpu_kernels
from modsieve.models.backends.int8_linear import has_vnni
from modsieve.models.device import select_device
from modsieve.models.hypothesis import Hypothesis
from modsieve.models.judge import Judge
from modsieve.models.loader import load_encoder
from modsieve.models.screen import pool_layers
from modsieve.policy.defaults import DEFAULT_SCREEN_MODEL

TEXTS = [
    "ok",
    "what a lovely day for a walk by the river",
    "i hate you and everyone who looks like you",
    "die katze schläft, 猫 too",
    "the minutes of the last meeting were read and approved without any change. " * 5,
    "this soup is awful",
]
HYPOTHESIS = "The writer is unhappy."
INT8_STEP = 1 if has_vnni() else 2  # without VNNI, activations keep seven bits


def tokenize_padded(model_config, *texts):
    tokenizer = AutoTokenizer.from_pretrained(model_config.model, revision=model_config.revision)
    return tokenizer(*texts, padding=True, return_tensors="pt")


@torch.inference_mode()
def compute_reference_logits(model_config):
    model = AutoModelForSequenceClassification.from_pretrained(
        model_config.model, revision=model_config.revision
    )
    logits = model(**tokenize_padded(model_config, TEXTS, [HYPOTHESIS] * len(TEXTS))).logits
    indices = {name.lower(): index for index, name in model.config.id2label.items()}
    return (logits[:, indices["entailment"]] - logits[:, indices["contradiction"]]).numpy()


def compute_logits(encoder, hypothesis=None, texts=TEXTS):
    return Judge(encoder, hypothesis or Hypothesis(HYPOTHESIS), ["any"]).compute_logits(texts)[:, 0]


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.02), ("int8", 0.13 * INT8_STEP)]
)
def test_screen_layers_match_transformers(precision, tolerance):
    base_screen = DEFAULT_SCREEN_MODEL
    model = AutoModel.from_pretrained(base_screen.model, revision=base_screen.revision)
    inputs = tokenize_padded(base_screen, TEXTS)
    with torch.inference_mode():
        states = torch.stack(model(**inputs, output_hidden_states=True).hidden_states[1:], 1)
    mask = inputs["attention_mask"][:, None, :, None]
    expected = (states * mask).sum(2) / mask.sum(2)
    actual = pool_layers(load_encoder(base_screen, select_device("cpu", precision)), TEXTS)
    assert ((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).max() < tolerance


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 0.01), ("bf16", 0.15), ("int8", 0.5 * INT8_STEP)]
)
def test_small_judge_matches_transformers(small_judge, precision, tolerance):
    encoder = load_encoder(small_judge, select_device("cpu", precision))
    np.testing.assert_allclose(
        compute_logits(encoder), compute_reference_logits(small_judge), atol=tolerance
    )


def test_shipped_judge_matches_transformers(default_moderator):
    expected = compute_reference_logits(default_moderator.policy.judge)
    errors = np.abs(compute_logits(default_moderator.runner.judges[0].encoder) - expected)
    assert np.ptp(expected) > 8
    assert errors.mean() < 0.5 * INT8_STEP


def test_int8_does_not_overflow_with_avx2():
    """AVX2 adds pairs of products in 16 bits, which full-range inputs would overflow."""
    avx2_environment = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    program = """
import torch
from modsieve.models.backends.int8_linear import Int8Linear, quantize_weight
torch.manual_seed(0)
weight, rows = torch.randn(64, 256).sign(), torch.randn(9, 256).sign()
linear = Int8Linear(**quantize_weight(weight, torch.ones(256)), bias=torch.zeros(64))
torch.testing.assert_close(linear(rows), rows @ weight.T, atol=0.01, rtol=0)
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | avx2_environment, check=True)


def test_inference_matches_training_forward(small_judge):
    """Training runs on torch's operations, and inference on the Numba kernels."""
    encoder = load_encoder(small_judge, select_device("cpu", "fp32"))
    torch.manual_seed(0)
    token_count = len(encoder.tokenizer.encode(HYPOTHESIS, add_special_tokens=False))
    tensors = {"vectors": 0.05 * torch.randn(token_count, 768)}
    sizes = {"qkv": (768, 2304), "mix": (768, 768), "up": (768, 3072), "down": (3072, 768)}
    for name, (inputs, outputs) in sizes.items():
        tensors[f"layer.2.{name}.a"] = 0.05 * torch.randn(inputs, 6)
        tensors[f"layer.2.{name}.b"] = 0.05 * torch.randn(6, outputs)
    served = compute_logits(encoder, Hypothesis.from_tensors(HYPOTHESIS, tensors))
    parameters = {name: tensor.clone().requires_grad_() for name, tensor in tensors.items()}
    judge = Judge(encoder, Hypothesis.from_tensors(HYPOTHESIS, parameters), ["any"])
    trained = judge.forward(TEXTS).detach()[:, 0]
    np.testing.assert_allclose(served, trained, atol=0.01)
    assert np.abs(served - compute_logits(encoder)).max() > 0.5


@pytest.mark.parametrize("thread_count", [1, 3])
def test_logits_are_batch_invariant(small_judge, thread_count):
    encoder = load_encoder(small_judge, select_device("cpu", "int8"))
    expected = [compute_logits(encoder, texts=[text])[0] for text in TEXTS]
    device_config = replace(encoder.device_config, thread_count=thread_count)
    actual = compute_logits(replace(encoder, device_config=device_config))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_quantization_preserves_nan():
    rows = np.ones((2, 64), np.float32)
    rows[0, 5] = np.nan
    abs_max = np.empty(2, np.float32)
    quantized = np.empty((2, 64), np.uint8)
    cpu_kernels.quantize_rows(rows, np.ones(64, np.float32), 127, quantized, abs_max)
    assert np.isnan(abs_max).tolist() == [True, False]
