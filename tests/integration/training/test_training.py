import gzip
import json
import tomllib

import pytest
import tomlkit
import torch

from modsieve import Moderator
from modsieve.errors import ModsieveError
from modsieve.models import device
from modsieve.models.checkpoint import Checkpoint
from modsieve.models.loader import load_encoder
from modsieve.models.screen import pool_layers
from modsieve.models.tensor_files import write_tensor_file
from modsieve.tools.training.corpus import Example, HeldOutSet
from modsieve.tools.training.derived_sources import add_distilled_source
from modsieve.tools.training.gates import fit_gate_prototypes
from modsieve.tools.training.phrases import generate_synthetic_examples
from modsieve.tools.training.recipe import (
    DEFAULT_RECIPE_PATH,
    GateRecipe,
    ZeroShotQuery,
    load_recipe,
)
from modsieve.tools.training.tune_judge import tune_hypothesis
from modsieve.tools.training.tune_screen import tune_screen
from modsieve.tools.training.zero_shot import apply_zero_shot_labels

CPU = device.select_device("cpu")
EXAMPLES = [Example("you are a moron", {"abuse": 1}), Example("nice day", {"abuse": 0})]


def write_split(path, rows):
    lines = (json.dumps({"text": text, "labels": labels}) for text, labels in rows)
    path.write_bytes(gzip.compress("\n".join(lines).encode()))


def test_train_builds_three_policies(invoke_cli, tmp_path, small_judge, monkeypatch):
    write_split(tmp_path / "mine.train.jsonl.gz", list(generate_synthetic_examples(seed=2))[::10])
    write_split(tmp_path / "mine.dev.jsonl.gz", list(generate_synthetic_examples(seed=3))[::50])
    recipe = tomllib.loads(DEFAULT_RECIPE_PATH.read_text("utf-8"))
    recipe |= {"framed": 50, "distilled": 30}
    recipe["screen"]["steps"] = 25
    recipe["judge"] |= {"base": small_judge.model_dump(exclude_none=True), "steps": 2}
    recipe["judge"]["exit_posts"] = 40
    recipe["screen"]["gates"][0] |= {"ordinary": ["mine"], "posts": 100}
    recipe["calibration"] |= {"rows": {"mine": 120}, "written": 20}
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text(tomlkit.dumps(recipe))
    output_directory = tmp_path / "output"
    monkeypatch.setattr(device, "_detect_device", lambda: pytest.fail("--device was ignored"))

    result = invoke_cli(
        "train", tmp_path, "--out", output_directory, "--recipe", recipe_path, "--device", "cpu"
    )

    assert result.exit_code == 0
    for name in ("fast", "default", "thorough"):
        moderator = Moderator.load(output_directory / f"{name}.toml", device="cpu")
        insult, neutral = moderator.classify(["you are a useless moron", "my cousin teaches piano"])
        assert insult.labels["offensive"].score > neutral.labels["offensive"].score
        assert insult.policy.name == name


@pytest.mark.parametrize("changed_argument", ["text", "label_weights", "base_model"])
def test_judge_checkpoint_rejects_changed_settings(tmp_path, small_judge, changed_argument):
    encoder = load_encoder(small_judge, CPU)
    arguments = {
        "text": "This is rude.",
        "examples": EXAMPLES,
        "label_weights": {"abuse": 1.0},
        "rank": 0,
        "checkpoint_path": tmp_path / "judge.pt",
        "base_model": small_judge,
    }
    changes = {
        "text": "This is mean.",
        "label_weights": {"abuse": 0.5},
        "base_model": small_judge.model_copy(update={"revision": "other"}),
    }
    first = tune_hypothesis(encoder, **arguments)
    assert torch.equal(tune_hypothesis(encoder, **arguments).soft_prompt, first.soft_prompt)
    arguments[changed_argument] = changes[changed_argument]
    with pytest.raises(ModsieveError, match="other data, settings or base model"):
        tune_hypothesis(encoder, **arguments)


def test_screen_checkpoint_rejects_changed_label_weights(tmp_path):
    model = load_recipe().screen.base
    base = Checkpoint(model.model, model.revision)
    device_config = device.select_training_device("cpu")
    tune_screen(base, device_config, EXAMPLES, {"abuse": 1.0}, tmp_path / "screen.pt")
    with pytest.raises(ModsieveError, match="other data, settings or base model"):
        tune_screen(base, device_config, EXAMPLES, {"abuse": 0.5}, tmp_path / "screen.pt")


def test_zero_shot_fills_only_unknown_labels(tmp_path):
    examples = [
        Example("i hope somebody shoots them all", {"offensive": 1}),
        Example("that idiot killed the mood at dinner", {"offensive": 1}),
        Example("i hope somebody shoots them all", {"offensive": 1, "threat": 0}),
    ]
    corpus = apply_zero_shot_labels(load_recipe(), {"mine": examples}, tmp_path, CPU)
    assert [example.labels["threat"] for example in corpus["mine"]] == [1, 0, 0]


def test_zero_shot_cache_is_keyed_by_hypothesis(tmp_path, small_judge):
    corpus = {"mine": [Example("the dog is asleep", {"offensive": 1})]}
    recipe = load_recipe()
    recipe.judge.base = small_judge

    def predict_label(hypothesis):
        recipe.zero_shot_queries = [
            ZeroShotQuery(
                label="true", hypothesis=hypothesis, no_below=0, yes_above=0, max_chars=99
            )
        ]
        return apply_zero_shot_labels(recipe, corpus, tmp_path, CPU)["mine"][0].labels["true"]

    assert predict_label("An animal is sleeping.") == 1
    assert predict_label("The dog is running.") == 0


def test_distillation_skips_held_out_variants(tmp_path, small_judge):
    write_split(tmp_path / "b.test.jsonl.gz", [("Poles are late.", {"hate": 0})])
    recipe = load_recipe()
    recipe.distilled_count = 9
    recipe.judge.base = small_judge
    hypothesis_path = write_tensor_file(tmp_path, "hypothesis", {}, small_judge)
    corpus = {"mine": [Example("poles are not late", {})]}
    corpus = add_distilled_source(
        recipe, corpus, HeldOutSet(tmp_path), hypothesis_path, tmp_path, CPU
    )
    assert corpus["distilled"]
    for example in corpus["distilled"]:
        assert "are not late" in example.text
        assert 0 < example.labels["hate"] < 1


def test_gate_ignores_hard_negatives(fast_moderator):
    encoder = fast_moderator.runner.screens[0].encoder
    examples = [Example(text, labels) for text, labels in generate_synthetic_examples(seed=4)]
    positives = [example for example in examples if example.labels.get("hate")][::10]
    background = [example for example in examples if example.labels.get("offensive") == 0][::30]
    hard_negatives = [Example(example.text, {"hate": 0}) for example in positives * 9]
    corpus = {"hard": positives + hard_negatives, "background": background}
    initial_prototypes = torch.randn(6, 2, 384, generator=torch.Generator().manual_seed(0))
    initial_prototypes = torch.nn.functional.normalize(initial_prototypes, dim=-1)
    gate = GateRecipe(label="hate", background_sources=["background"], posts_per_class=1000)

    prototypes = fit_gate_prototypes(gate, initial_prototypes, encoder, corpus)

    def compute_margins(examples):
        pooled = pool_layers(encoder, [example.text for example in examples])
        return pooled[:, 3] @ prototypes[3].diff(dim=0)[0]

    torch.testing.assert_close(prototypes[[0, -1]], initial_prototypes[[0, -1]])
    assert compute_margins(positives).quantile(0.1) > compute_margins(background).quantile(0.9)
