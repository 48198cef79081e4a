import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from scipy.special import expit

from modsieve import Moderator
from modsieve.errors import ModsieveError
from modsieve.models.device import select_device
from modsieve.models.hypothesis import ExitHead, Hypothesis, load_hypothesis, save_hypothesis
from modsieve.models.loader import load_encoder
from modsieve.policy import Label, ModelConfig, Policy, load_policy
from modsieve.policy.writer import save_policy
from modsieve.tools.research.hypotheses import soft_prompts
from modsieve.tools.research.hypotheses.scoring import compute_log_odds

PLAIN_TEXT = "this text is about tennis"
TARGET_TEXT = "this text is about sex"
TEXTS = ["i want to have sex with you", "she won the match with an ace", "the bus was late"]


@pytest.fixture(scope="module")
def encoder(small_judge):
    return load_encoder(small_judge, select_device("cpu"))


@pytest.fixture(scope="module")
def model_option(small_judge):
    return ("--model", f"{small_judge.model}@{small_judge.revision}")


@pytest.fixture
def tuned_hypothesis(encoder):
    """`PLAIN_TEXT`, as if tuning had moved its last embedding to that of `TARGET_TEXT`."""
    return Hypothesis(PLAIN_TEXT, soft_prompts.embed_text(encoder, TARGET_TEXT))


@pytest.fixture
def tuned_path(tuned_hypothesis, small_judge, tmp_path):
    return save_hypothesis(tuned_hypothesis, small_judge, tmp_path)


@pytest.fixture
def posts(load_label_dataset):
    return load_label_dataset("sexual")[:40]


def test_rank_sorts_best_sentence_first(
    posts, write_jsonl, invoke_cli_json, model_option, tmp_path
):
    result = invoke_cli_json(
        "hypothesis", "rank", write_jsonl(posts), "it costs $\\5$", TARGET_TEXT,
        "--label", "sexual", "--by", "auroc", "--report", tmp_path, *model_option,
    )  # fmt: skip
    assert result["ranking"][0]["hypothesis"] == TARGET_TEXT
    assert json.loads((tmp_path / "rank.json").read_text()) == result
    assert (tmp_path / "rank.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("adapter_rank", "epochs"), [(0, 4), (4, 2)])
def test_tune_reduces_loss(
    posts, write_jsonl, invoke_cli_json, model_option, encoder, small_judge, tmp_path,
    adapter_rank, epochs,
):  # fmt: skip
    invoke_cli_json(
        "hypothesis", "tune", write_jsonl(posts), "--label", "sexual", "--hypothesis", PLAIN_TEXT,
        "--adapter-rank", adapter_rank, "--epochs", epochs, "--out", tmp_path / "out",
        *model_option,
    )  # fmt: skip
    (path,) = (tmp_path / "out").iterdir()
    tuned = load_hypothesis(path, small_judge)
    texts = [post.text.lower() for post in posts]
    signs = np.array([2 * post.labels["sexual"] - 1 for post in posts])

    def compute_loss(hypothesis):
        log_odds = compute_log_odds(encoder, hypothesis, "sexual", texts)
        return np.logaddexp(0, -signs * log_odds).mean()

    assert compute_loss(tuned) < 0.9 * compute_loss(Hypothesis(PLAIN_TEXT))
    assert bool(tuned.adapters) == bool(adapter_rank)


def test_read_finds_nearest_word(tuned_path, invoke_cli_json, model_option):
    rows = invoke_cli_json("hypothesis", "read", tuned_path, *model_option)["words"]
    assert [row["token"] for row in rows] == PLAIN_TEXT.split()
    assert rows[-1]["after"].startswith("sex")
    assert [row["cosine"] > 0.999 for row in rows] == [True] * 4 + [False]


def test_ablate_attributes_gain_to_tuned_token(
    tuned_path, posts, write_jsonl, invoke_cli_json, model_option
):
    for index, post in enumerate(posts):
        post.meta["parity"] = index % 2
    result = invoke_cli_json(
        "hypothesis", "ablate", tuned_path, write_jsonl(posts), "--label", "sexual",
        "--by", "parity", "--combine", "tennis", "--combine", "0,1", *model_option,
    )  # fmt: skip
    plain, last, first, tuned = result["combinations"]
    assert plain["accuracy"] == first["accuracy"] < last["accuracy"] == tuned["accuracy"]
    assert last["p_against_plain"] == first["p_against_tuned"] < 1
    assert last["p_against_tuned"] == first["p_against_plain"] == 1
    expected_accuracies = [plain["accuracy"]] * 4 + [tuned["accuracy"]]
    assert [row["individual"] for row in result["tokens"]] == expected_accuracies
    assert [row["cumulative"] for row in result["tokens"]] == expected_accuracies
    assert [row["posts"] for row in result["by_parity"] if row["group"] in ("0", "1")] == [20, 20]


def test_edited_prompts_score_as_equivalent_text(encoder, tuned_hypothesis):
    hypotheses_by_text = {
        " sex": soft_prompts.isolate_token(encoder, tuned_hypothesis, 4),
        "someone likes sex": soft_prompts.combine_tokens(
            encoder, tuned_hypothesis, [4], "someone likes tennis"
        ),
        TARGET_TEXT: soft_prompts.blend_tokens(
            encoder, Hypothesis(PLAIN_TEXT), {"tennis": ["sex", "sex"]}
        ),
    }
    for text, hypothesis in hypotheses_by_text.items():
        expected = compute_log_odds(encoder, Hypothesis(text), "x", TEXTS)
        assert compute_log_odds(encoder, hypothesis, "x", TEXTS) == pytest.approx(expected)


def test_mix_drops_exit_heads(
    encoder, tuned_hypothesis, invoke_cli, model_option, small_judge, tmp_path
):
    exit_head = ExitHead(torch.ones(encoder.config.hidden_size), torch.ones(()), torch.ones(()))
    hypothesis = replace(tuned_hypothesis, exit_heads={1: {"hate": exit_head}})
    path = save_hypothesis(hypothesis, small_judge, tmp_path)
    result = invoke_cli("hypothesis", "mix", "--tuned", path, "--out", tmp_path, *model_option)
    assert load_hypothesis(Path(result.stdout.strip()), small_judge).exit_heads == {}


def test_imported_tensor_is_served(
    tuned_hypothesis, invoke_cli, invoke_cli_json, model_option, small_judge, tmp_path
):
    tensor_path = tmp_path / "VIRTUAL_TOKENS.pt"
    torch.save(torch.nn.Parameter(tuned_hypothesis.soft_prompt), tensor_path)
    options = ("--out", tmp_path, *model_option)
    imported = invoke_cli("hypothesis", "import", tensor_path, "--hypothesis", PLAIN_TEXT, *options)
    mixed = invoke_cli(
        "hypothesis", "mix", "--tuned", imported.stdout.strip(), "--keep", "tennis", *options
    )
    policy_directory = tmp_path / "policy"
    labels = {"plain": Label(meaning="is about sex", hypothesis=TARGET_TEXT)}
    save_policy(Policy(name="custom", judge=small_judge, labels=labels), policy_directory)
    invoke_cli_json("label", "add", policy_directory, "mixed", "--tuned", mixed.stdout.strip())

    label = load_policy(policy_directory).labels["mixed"]
    assert label.hypothesis == PLAIN_TEXT
    assert label.meaning == "is about tennis"
    results = Moderator.load(policy_directory, device="cpu").classify(TEXTS)[0].labels
    entailment = results["mixed"].evidence[-1].entailment
    assert entailment == results["plain"].evidence[-1].entailment
    assert entailment > 0.5


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_import_runs_no_code(invoke_cli, model_option, tmp_path):
    tensor_path = tmp_path / "tokens.pt"
    torch.save(FileCreatingPickle(tmp_path / "marker"), tensor_path)
    with pytest.raises(ModsieveError, match="weights only"):
        invoke_cli("hypothesis", "import", tensor_path, "--out", tmp_path, *model_option)
    assert not (tmp_path / "marker").exists()


def test_import_checks_shape(invoke_cli, model_option, tmp_path):
    tensor_path = tmp_path / "tokens.pt"
    torch.save(torch.zeros(8, 1024), tensor_path)
    with pytest.raises(ModsieveError, match=r"needs \(8, 768\)"):
        invoke_cli("hypothesis", "import", tensor_path, "--out", tmp_path, *model_option)


def copy_with_class_order(source_directory, output_directory, class_order):
    shutil.copytree(source_directory, output_directory)
    config = json.loads((output_directory / "config.json").read_text())
    class_names = [config["id2label"][str(index)] for index in class_order]
    config["id2label"] = dict(enumerate(class_names))
    config["label2id"] = {name: index for index, name in enumerate(class_names)}
    (output_directory / "config.json").write_text(json.dumps(config))
    weights = load_file(Path(source_directory, "model.safetensors"))
    weights |= {name: tensor[class_order] for name, tensor in weights.items() if "out_proj" in name}
    save_file(weights, output_directory / "model.safetensors")


@pytest.mark.usefixtures("temporary_model_cache")
def test_decision_rules_match_transformers_with_reordered_classes(small_judge, tmp_path):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    patterns = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.*", "merges.txt"]
    source_directory = snapshot_download(
        small_judge.model, revision=small_judge.revision, allow_patterns=patterns
    )
    copy_with_class_order(source_directory, tmp_path / "reordered", [2, 0, 1])
    model = ModelConfig(model=str(tmp_path / "reordered"))
    encoder = load_encoder(model, select_device("cpu", "fp32"))

    reference = AutoModelForSequenceClassification.from_pretrained(source_directory)
    tokenizer = AutoTokenizer.from_pretrained(source_directory)
    inputs = tokenizer(TEXTS, [TARGET_TEXT] * len(TEXTS), padding=True, return_tensors="pt")
    probabilities = reference(**inputs).logits.softmax(1).detach().numpy()
    entailment = probabilities[:, reference.config.label2id["entailment"]]
    contradiction = probabilities[:, reference.config.label2id["contradiction"]]
    expected_by_rule = {
        "all": entailment,
        "contradiction": entailment / (entailment + contradiction),
    }
    for rule, expected in expected_by_rule.items():
        log_odds = compute_log_odds(encoder, Hypothesis(TARGET_TEXT), "x", TEXTS, rule)
        assert expit(log_odds) == pytest.approx(expected, abs=1e-3)
