"""The CUDA path's bucketing, compaction and adapter merging, run on the CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from modsieve.models.device import select_device
from modsieve.models.hypothesis import Hypothesis
from modsieve.models.judge import Judge
from modsieve.models.loader import load_encoder
from tests.support.logs import capture_logs

PREMISES = ["ok", "what a lovely day for a walk", "i hate you", "this soup is awful " * 3]
HYPOTHESIS = "The writer is unhappy."
LABEL_NAMES = ["first", "second"]


@pytest.fixture(scope="module")
def encoder(small_judge):
    return load_encoder(small_judge, select_device("cpu", "fp32"))


@pytest.fixture(scope="module")
def hypothesis(encoder):
    torch.manual_seed(0)
    hidden_size = encoder.config.hidden_size
    token_count = len(encoder.tokenizer.encode(HYPOTHESIS, add_special_tokens=False))
    tensors = {"vectors": 0.05 * torch.randn(token_count, hidden_size)}
    for name, (input_size, output_size) in encoder.config.linear_shapes.items():
        tensors[f"layer.2.{name}.a"] = 0.05 * torch.randn(input_size, 4)
        tensors[f"layer.2.{name}.b"] = 0.05 * torch.randn(4, output_size)
    for layer_index in (1, 3):
        for label in LABEL_NAMES:
            tensors[f"exit.{layer_index}.{label}"] = 0.1 * torch.randn(hidden_size + 2).abs()
    return Hypothesis.from_tensors(HYPOTHESIS, tensors)


@pytest.fixture
def judge(encoder, hypothesis, monkeypatch):
    monkeypatch.setattr("modsieve.models.cuda_graphs.TOKEN_BUCKETS", (64, 128))
    return Judge(encoder, hypothesis, LABEL_NAMES)


def create_thresholds(row_count):
    """Make every other premise exit at the first exit head."""
    thresholds = np.full((row_count, len(LABEL_NAMES)), -np.inf, np.float32)
    thresholds[::2] = 1000
    return thresholds


@pytest.mark.parametrize("premises", [PREMISES[:1], PREMISES], ids=["small", "large"])
def test_graph_output_equals_eager(judge, premises):
    replays = []

    def capture(function, device):
        def replay():
            replays.append(function)
            return function()

        return replay

    thresholds = create_thresholds(len(premises))
    expected = judge.compute_logits(premises, thresholds)
    judge.capture_graphs(capture)
    replays.clear()
    np.testing.assert_allclose(judge.compute_logits(premises, thresholds), expected, atol=1e-3)
    assert replays


def test_batch_larger_than_buckets_runs_eagerly(judge):
    premises = ["this soup is awful " * 40]
    expected = judge.compute_logits(premises)
    judge.capture_graphs(lambda function, device: function)
    assert judge.graphs
    np.testing.assert_array_equal(judge.compute_logits(premises), expected)


def capture_with_error(function, device):
    raise RuntimeError("operation not permitted when stream is capturing")


def capture_stale_output(function, device):
    output = function()
    return lambda: output


@pytest.mark.parametrize(
    ("capture", "cause"),
    [(capture_with_error, "not permitted"), (capture_stale_output, "not close")],
)
def test_failed_capture_stays_eager(judge, capture, cause):
    expected = judge.compute_logits(PREMISES)
    with capture_logs() as events:
        judge.capture_graphs(capture)
    assert [event["event"] for event in events] == ["cuda_graphs_disabled"]
    assert cause in events[0]["cause"]
    assert judge.graphs is None
    np.testing.assert_array_equal(judge.compute_logits(PREMISES), expected)


def with_compaction_interval(encoder, interval):
    device_config = replace(encoder.device_config, compaction_interval=interval)
    return replace(encoder, device_config=device_config)


def test_judge_compaction_interval_keeps_logits(judge, encoder, hypothesis):
    thresholds = create_thresholds(len(PREMISES))
    expected = judge.compute_logits(PREMISES, thresholds)
    assert np.abs(expected - judge.compute_logits(PREMISES))[::2].min() > 0.01
    delayed_judge = Judge(with_compaction_interval(encoder, 4), hypothesis, LABEL_NAMES)
    actual = delayed_judge.compute_logits(PREMISES, thresholds)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_screen_compaction_interval_keeps_scores(fast_moderator, monkeypatch):
    texts = [*PREMISES, "see you on friday", "women can be so difficult", "I could kill him"]
    expected = fast_moderator.classify(texts)
    assert len({label.layer for verdict in expected for label in verdict.labels.values()}) > 2
    screen = fast_moderator.runner.screens[0]
    monkeypatch.setattr(screen, "encoder", with_compaction_interval(screen.encoder, 4))
    for verdict, expected_verdict in zip(fast_moderator.classify(texts), expected, strict=True):
        for name, label in verdict.labels.items():
            assert label.layer == expected_verdict.labels[name].layer
            assert label.score == pytest.approx(expected_verdict.labels[name].score, abs=2e-4)


def test_merged_adapter_equals_unmerged(judge, encoder, hypothesis):
    without_adapters = replace(hypothesis, adapters={})
    merged_judge = Judge(encoder.merge_adapters(hypothesis.adapters), without_adapters, LABEL_NAMES)
    expected = judge.compute_logits(PREMISES)
    np.testing.assert_allclose(merged_judge.compute_logits(PREMISES), expected, atol=1e-3)
    base_logits = Judge(encoder, without_adapters, LABEL_NAMES).compute_logits(PREMISES)
    assert np.abs(base_logits - expected).max() > 0.05
