import pytest
import torch

from modsieve.errors import ModsieveError
from modsieve.models.config import EncoderConfig
from modsieve.models.hypothesis import Hypothesis
from modsieve.tools.training import loop
from modsieve.tools.training.corpus import Example
from modsieve.tools.training.tune_judge import create_adapters

BATCHES = [[Example("x" * length, {})] for length in range(10)]


def train_scalar(checkpoint_path, batches=BATCHES, interrupt_at=None, initial_value=0.0, **options):
    """Return the trained value, and the text lengths of the batches that ran."""
    weight = torch.tensor([initial_value])
    lengths = []

    def compute_loss(batch):
        lengths.append(len(batch[0].text))
        if lengths[-1] == interrupt_at:
            raise KeyboardInterrupt
        return (weight - lengths[-1]).square().sum()

    parameters = {"weight": weight}
    loop.train_parameters(
        "scalar", parameters, lambda _: 0.1, batches, compute_loss, checkpoint_path, **options
    )
    return weight.item(), lengths


def test_label_loss_ignores_unknown_labels():
    logits = torch.zeros(1, 2, requires_grad=True)
    loop.compute_label_loss(logits, [Example("", {"hate": 1})], {"hate": 1, "abuse": 1}).backward()
    assert logits.grad.tolist() == [[-0.5, 0]]


def test_fit_resumes_to_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_SECONDS", 0)
    expected_value, _ = train_scalar(tmp_path / "uninterrupted")
    with pytest.raises(KeyboardInterrupt):
        train_scalar(tmp_path / "interrupted", interrupt_at=6)
    value, lengths = train_scalar(tmp_path / "interrupted")
    assert value == expected_value
    assert lengths == [6, 7, 8, 9]


@pytest.mark.parametrize(
    "change",
    [
        {"batches": BATCHES[1:]},
        {"initial_value": 1.0},
        {"max_steps": 3},
        {"run_settings": {"hate": 0.5}},
    ],
)
def test_fit_rejects_checkpoint_of_other_run(tmp_path, change):
    train_scalar(tmp_path / "checkpoint")
    with pytest.raises(ModsieveError, match="other data, settings or base model"):
        train_scalar(tmp_path / "checkpoint", **change)


def test_adapters_fit_any_intermediate_size():
    config = EncoderConfig(2, 8, 20, 2, 16, 1e-5, [])
    adapters = create_adapters(config, rank=3)
    Hypothesis("text", adapters=adapters).validate(config, token_count=1)
    assert adapters[1]["up"].up.shape == (3, 20)
