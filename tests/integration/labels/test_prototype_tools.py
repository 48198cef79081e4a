import copy

import numpy as np
import pytest
import torch
import transformers
from sklearn.metrics import f1_score
from torch.nn import functional

from modsieve.errors import ModsieveError
from modsieve.policy.defaults import DEFAULT_SCREEN_MODEL
from modsieve.posts import Post
from modsieve.reading import Layout, read_posts
from modsieve.tools.datasets import normalize_and_truncate
from modsieve.tools.research.prototypes.early_exit import ExitCriterion, build_margin_criteria
from modsieve.tools.research.prototypes.native_adapter import NativeEncoderAdapter
from modsieve.tools.research.prototypes.transformers_adapter import TransformersAdapter
from modsieve.tools.research.prototypes.workflows import ModelOptions, load_model

MODEL_OPTION = ("--model", f"{DEFAULT_SCREEN_MODEL.model}@{DEFAULT_SCREEN_MODEL.revision}")
LABEL_OPTION = ("--label", "x")
MODEL_SIZES = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
ARCHITECTURES = {
    "bert": {"intermediate_size": 64},
    "distilbert": {"hidden_dim": 64},
    "gpt2": {},
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 32},
    "llama": {"intermediate_size": 64},
    "bloom": {},
}


@pytest.fixture(scope="module")
def tokenizer():
    """It pads on the left, which the adapter must override."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        DEFAULT_SCREEN_MODEL.model, revision=DEFAULT_SCREEN_MODEL.revision, padding_side="left"
    )
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    return tokenizer


@pytest.fixture
def save_random_model(tokenizer, temporary_model_cache):
    def save_model(directory, architecture, seed=0):
        config = transformers.AutoConfig.for_model(
            architecture,
            vocab_size=len(tokenizer),
            pad_token_id=0,
            initializer_range=0.2,
            **MODEL_SIZES,
            **ARCHITECTURES[architecture],
        )
        torch.manual_seed(seed)
        model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
        model.save_pretrained(directory)
        tokenizer.save_pretrained(directory)
        return model

    return save_model


@pytest.fixture(params=ARCHITECTURES)
def architecture(request):
    return request.param


@pytest.fixture
def reference_model(architecture, save_random_model, tmp_path):
    return save_random_model(tmp_path / "model", architecture)


@pytest.fixture
def layerwise_model(reference_model, tmp_path):
    return load_model(ModelOptions(str(tmp_path / "model"), "paper", "cpu", "fp32"))


@pytest.fixture
def texts(load_label_dataset):
    return [post.text for post in load_label_dataset("spam")[:24]]


@pytest.fixture
def write_split(load_label_dataset, write_jsonl):
    def write_files(name):
        posts = [
            Post(post.text, labels={"x": post.labels[name]}) for post in load_label_dataset(name)
        ]
        train_path = write_jsonl(posts[:60], f"{name}-train.jsonl")
        return train_path, write_jsonl(posts[60:100], f"{name}-test.jsonl")

    return write_files


def test_states_match_transformers(
    architecture, reference_model, layerwise_model, tokenizer, texts
):
    expected_class = NativeEncoderAdapter if architecture == "bert" else TransformersAdapter
    assert isinstance(layerwise_model, expected_class)
    pooled_token = 0 if "bert" in architecture else -1
    encoded = layerwise_model.encode_texts(texts)
    for index, text in enumerate(texts[:6]):
        token_ids = tokenizer(text, return_tensors="pt").input_ids
        output = reference_model(token_ids, output_hidden_states=True)
        expected = output.hidden_states[2][0, pooled_token]
        torch.testing.assert_close(encoded.pooled_states[index, 1], expected, atol=0.01, rtol=0.01)
        assert encoded.head_predictions[index] == output.logits.argmax()


def test_early_exit_matches_simulation(layerwise_model, texts):
    states = layerwise_model.encode_texts(texts).pooled_states
    (baseline,) = build_margin_criteria(states, np.arange(len(texts)) % 2 == 0, [])
    margin = abs(baseline.score_layer(1, states[:, 1])).mean()
    criterion = ExitCriterion("margin", margin, baseline.score_layer)
    predictions, exit_layers = criterion.run_model(layerwise_model, texts)
    expected_predictions, expected_layers = criterion.simulate_exits(states)
    assert len(set(exit_layers)) > 1
    np.testing.assert_array_equal(predictions, expected_predictions)
    np.testing.assert_array_equal(exit_layers, expected_layers)


def test_skipped_layer_is_identity(layerwise_model, texts):
    states = layerwise_model.encode_texts(texts).pooled_states
    ablated_states = layerwise_model.encode_texts(texts, skipped_layer=1).pooled_states
    torch.testing.assert_close(ablated_states[:, 1], states[:, 0])


@pytest.mark.parametrize(
    ("kind", "threshold", "expected_layer", "expected_prediction"),
    [
        ("margin", 2.0, 3, False),
        ("entropy", 0.6, 2, True),
        ("patience", 2, 2, True),
        ("patience", 3, 4, True),
        ("none", None, 4, True),
    ],
)
def test_exit_criterion_layer(kind, threshold, expected_layer, expected_prediction):
    criterion = ExitCriterion(kind, threshold, lambda _, pooled: pooled[:, 0].numpy())
    predictions, layers = criterion.simulate_exits(torch.tensor([[[0.1], [1.5], [-3.0], [0.2]]]))
    assert layers[0] == expected_layer
    assert predictions[0] == expected_prediction


def test_saved_prototypes_require_same_model(write_split, invoke_cli_json, invoke_cli, tmp_path):
    train_path, test_path = write_split("spoilers")
    invoke_cli_json(
        "prototypes", "build", train_path, *LABEL_OPTION, "--out", tmp_path / "out", *MODEL_OPTION
    )
    (prototypes_path,) = (tmp_path / "out").iterdir()
    arguments = ("prototypes", "test", prototypes_path, test_path, *LABEL_OPTION)
    assert invoke_cli_json(*arguments, *MODEL_OPTION)["layers"][-1]["macro_f1"] > 0.75
    with pytest.raises(ModsieveError, match="was made for the checkpoint"):
        invoke_cli(*arguments, "--model", "fast")
    with pytest.raises(ModsieveError, match="--pooling"):
        invoke_cli(*arguments, *MODEL_OPTION, "--pooling", "paper")


def test_finetune_fits_decoder(
    save_random_model, write_split, invoke_cli_json, invoke_cli, tmp_path
):
    train_path, _ = write_split("spoilers")
    save_random_model(tmp_path / "base", "gpt2")
    invoke_cli(
        "prototypes", "finetune", tmp_path / "base", train_path, *LABEL_OPTION,
        "--rate", 0.003, "--epochs", 15, "--batch-size", 16, "--out", tmp_path / "tuned",
    )  # fmt: skip
    result = invoke_cli_json(
        "prototypes", "transfer", f"a={train_path},{train_path}", *LABEL_OPTION,
        "--model", tmp_path / "tuned", "--pooling", "paper",
    )  # fmt: skip
    assert result["own_head"][0]["a"] > 0.7


def test_prototypes_are_refused_after_retraining(
    save_random_model, write_split, invoke_cli_json, invoke_cli, tmp_path
):
    train_path, _ = write_split("spoilers")
    options = (*LABEL_OPTION, "--model", tmp_path / "model")
    save_random_model(tmp_path / "model", "gpt2")
    invoke_cli_json("prototypes", "build", train_path, *options, "--out", tmp_path / "out")
    save_random_model(tmp_path / "model", "gpt2", seed=1)
    with pytest.raises(ModsieveError, match="other weights"):
        invoke_cli("prototypes", "test", *(tmp_path / "out").iterdir(), train_path, *options)


def test_transfer_is_poor_between_unrelated_labels(write_split, invoke_cli_json, tmp_path):
    specs = ["{}={},{},x".format(name, *write_split(name)) for name in ("spoilers", "spam")]
    result = invoke_cli_json("prototypes", "transfer", *specs, *MODEL_OPTION, "--report", tmp_path)
    spoilers, spam = result["prototype_transfer"]
    assert spoilers["spoilers"] == spam["spam"] == 1
    assert max(spoilers["spam"], spam["spoilers"]) < 0.9
    assert result["own_head"] == []
    assert (tmp_path / "transfer.png").exists()


def test_sweep_improves_with_sample_size(write_split, invoke_cli_json, tmp_path):
    small, large = invoke_cli_json(
        "prototypes", "sweep", *write_split("spoilers"), *LABEL_OPTION,
        "--sizes", "1,20,500", "--report", tmp_path, *MODEL_OPTION,
    )["sweep"]  # fmt: skip
    assert small["macro_f1"] < large["macro_f1"]
    assert small["deviation"] > large["deviation"]


def test_larger_margins_exit_later(write_split, invoke_cli_json, tmp_path):
    result = invoke_cli_json(
        "prototypes", "exits", *write_split("spoilers"), *LABEL_OPTION,
        "--margins", "0,0.05,2", "--timed", 4, "--report", tmp_path, *MODEL_OPTION,
    )  # fmt: skip
    baseline, smallest, middle, largest = result["exits"][:4]
    assert 1 == smallest["mean_layer"] < middle["mean_layer"] < largest["mean_layer"] == 6
    assert largest["macro_f1"] == baseline["macro_f1"]
    assert {row["exit"] for row in result["exits"]} == {"none", "margin", "entropy", "patience"}
    assert sum(row["flagged"] for row in result["exit_layers"]) == pytest.approx(1)


@torch.inference_mode()
def compute_reference_f1(bert, tokenizer, train_path, test_path):
    def encode_file(path):
        posts = list(read_posts(path, Layout(requested_labels=("x",))))
        texts = [normalize_and_truncate(post.text) for post in posts]
        outputs = [bert(**tokenizer(text, return_tensors="pt")) for text in texts]
        states = torch.cat([output.last_hidden_state.mean(1) for output in outputs])
        return functional.normalize(states), torch.tensor([post.labels["x"] for post in posts])

    train_states, train_targets = encode_file(train_path)
    test_states, test_targets = encode_file(test_path)
    means = torch.stack([train_states[train_targets == target].mean(0) for target in (0, 1)])
    predictions = (test_states @ functional.normalize(means).T).argmax(1)
    return f1_score(test_targets, predictions, average="macro")


def test_layer_ablation_matches_transformers(
    save_random_model, tokenizer, write_split, invoke_cli_json, tmp_path
):
    paths = write_split("spam")
    bert = save_random_model(tmp_path / "model", "bert").bert
    expected_f1s = {"none": compute_reference_f1(bert, tokenizer, *paths)}
    for index in range(len(bert.encoder.layer)):
        ablated_bert = copy.deepcopy(bert)
        del ablated_bert.encoder.layer[index]
        expected_f1s[str(index + 1)] = compute_reference_f1(ablated_bert, tokenizer, *paths)
    assert len(set(expected_f1s.values())) > 2  # otherwise a wrong layer index could pass

    rows = invoke_cli_json(
        "prototypes", "layers", *paths, *LABEL_OPTION,
        "--model", tmp_path / "model", "--precision", "fp32", "--device", "cpu",
    )["removed"]  # fmt: skip
    assert [row["without_layer"] for row in rows] == list(expected_f1s)
    assert [row["macro_f1"] for row in rows] == pytest.approx(list(expected_f1s.values()))
