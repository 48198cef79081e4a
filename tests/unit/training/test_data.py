import json

import pytest

from modsieve.errors import ModsieveError
from modsieve.tools.training import teacher
from modsieve.tools.training.augmentation import inject_typos
from modsieve.tools.training.corpus import Example, HeldOutSet, load_corpus, read_source
from modsieve.tools.training.recipe import DEFAULT_RECIPE_PATH, ZeroShotQuery, load_recipe
from modsieve.tools.training.score_cache import get_cached_scores
from modsieve.tools.training.variants import generate_framed_examples, generate_unlabeled_variants
from modsieve.tools.training.zero_shot import assign_label


def write_jsonl(path, *rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def test_corpus_drops_held_out_rows(tmp_path):
    write_jsonl(tmp_path / "a.train.jsonl", {"text": "Good morning!"}, {"text": "good night"})
    write_jsonl(tmp_path / "b.test.jsonl", {"text": "good  MORNING", "labels": {"hate": 0}})
    corpus = load_corpus(load_recipe(), tmp_path, tmp_path, HeldOutSet(tmp_path), None, ["written"])
    assert [example.text for example in corpus["a"]] == ["good night"]


def test_meta_labels_do_not_replace_source_labels(tmp_path):
    row = {"text": "text", "labels": {"abuse": 0}, "meta": {"type": "threateninglanguage"}}
    path = write_jsonl(tmp_path / "a.train.jsonl", row)
    assert read_source(path, load_recipe().meta_labels)[0].labels == {"threat": 1, "abuse": 0}
    assert read_source(path)[0].labels == {"abuse": 0}


def test_recipe_error_names_key(tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_text(DEFAULT_RECIPE_PATH.read_text("utf-8").replace("no_below =", "no_belo ="))
    with pytest.raises(ModsieveError, match=r"questions\.0\.no_below"):
        load_recipe(path)


def test_score_cache_recomputes_only_truncated_entry(tmp_path):
    path = tmp_path / "cache.jsonl"
    requested_texts = []

    def score_texts(texts):
        requested_texts.append(texts)
        return map(len, texts)

    get_cached_scores(["a", "bb"], score_texts, path)
    path.write_bytes(path.read_bytes()[:-3])
    for _ in range(2):
        assert get_cached_scores(["bb", "a"], score_texts, path) == {"bb": 2, "a": 1}
    assert requested_texts == [["a", "bb"], ["bb"]]


def test_cached_logits_do_not_load_judge(tmp_path):
    path = tmp_path / "cache.jsonl"
    get_cached_scores(["text"], lambda _: [1.5], path)
    # With None as the model and the device, loading would raise.
    assert teacher.get_judge_logits(["text"], None, None, "hate", None, path) == {"text": 1.5}


def test_typos_change_text_only():
    original = Example("those lovely people never helped their older neighbours", {"hate": 0})
    examples = inject_typos([original] * 400, 0.5)
    assert len(examples) == 400
    assert 0.25 < sum(example != original for example in examples) / 400 < 0.5
    assert all(example.labels == {"hate": 0} for example in examples)


@pytest.mark.parametrize(
    ("negative_logit", "logit", "expected_label"),
    [(0.5, 0.2, 0), (0.5, 0.5, None), (0.5, 3.6, 1), (-1, -0.5, None), (-1, -1.1, 0)],
)
def test_zero_shot_label_needs_decisive_logit(negative_logit, logit, expected_label):
    query = ZeroShotQuery(
        label="threat", hypothesis="A threat.", no_below=negative_logit, yes_above=3.5, max_chars=99
    )
    example = assign_label(query, Example("text", {"offensive": 1}), {"text": logit})
    assert example.labels.get("threat") == expected_label


def test_frame_clears_hate_only_if_condemning():
    post = Example("poles are {vile} [here]", {"hate": 1, "offensive": 1, "profane": 0})
    examples = generate_framed_examples([post, Example("poles are welcome", {"hate": 0})], 300)
    assert all(post.text in example.text for example in examples)
    condemning_labels = {"hate": 0, "profane": 0, "threat": 0}
    expected_labels = {
        "it's a myth that": condemning_labels,
        "will be banned": condemning_labels,
        "don't you think": post.labels,
    }
    for phrase, labels in expected_labels.items():
        matches = [example for example in examples if phrase in example.text]
        assert matches
        assert all(example.labels == labels for example in matches)


def test_variants_cover_every_edit():
    examples = [Example("poles are not late", {}), Example("the fans sang", {})]
    texts = generate_unlabeled_variants(examples, 900)
    assert {"poles are late", "sikhs are not late", "the sikhs sang"} <= set(texts)
