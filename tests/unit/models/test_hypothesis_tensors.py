"""Parsing and validation of a hypothesis file's tensors."""

import pytest
import torch

from modsieve.errors import PolicyError
from modsieve.models.config import EncoderConfig
from modsieve.models.hypothesis import Hypothesis, load_hypothesis, save_hypothesis
from modsieve.policy import ModelConfig

CONFIG = EncoderConfig(2, 4, 6, 1, 32, 1e-5, [])
MODEL = ModelConfig(model="judge")
SHAPES = {
    "vectors": (3, 4),
    "layer.1.up.a": (4, 2),
    "layer.1.up.b": (2, 6),
    "readout.spam": (5,),
    "exit.0.spam": (6,),
}


def build_hypothesis(shapes):
    tensors = {name: torch.rand(shape) for name, shape in shapes.items()}
    return Hypothesis.from_tensors("this is spam", tensors), tensors


def test_file_round_trip_keeps_every_tensor(tmp_path):
    hypothesis, tensors = build_hypothesis(SHAPES)
    loaded = load_hypothesis(save_hypothesis(hypothesis, MODEL, tmp_path), MODEL)
    loaded.validate(CONFIG, token_count=3)
    assert loaded.text == "this is spam"
    torch.testing.assert_close(loaded.to_tensors(), tensors)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"base_model.lora_A.weight": (4, 2)}, "not a hypothesis tensor"),
        ({"layer.0.qkv.a": (4, 2)}, "needs both"),
        ({"vectors": (2, 4)}, "`vectors` has shape"),
        ({"layer.1.up.b": (2, 16)}, "`layer.1.up.b` has shape"),
        ({"readout.spam": (4,)}, "`readout.spam` has shape"),
        ({"exit.2.spam": (6,)}, "past the model's 2 layers"),
    ],
)
def test_invalid_tensor_is_refused(shapes, message):
    with pytest.raises(PolicyError, match=message):
        build_hypothesis(SHAPES | shapes)[0].validate(CONFIG, token_count=3)


def test_file_for_another_sentence_is_refused(tmp_path):
    path = save_hypothesis(build_hypothesis(SHAPES)[0], MODEL, tmp_path)
    with pytest.raises(PolicyError, match="was tuned for"):
        load_hypothesis(path, MODEL, "this is an advertisement")
