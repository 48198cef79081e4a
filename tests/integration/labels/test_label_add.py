import json
import random

import numpy as np
import pytest

from modsieve import Moderator
from modsieve.errors import ModsieveError
from modsieve.policy import SHIPPED_DIRECTORY, Label, Policy, load_policy
from modsieve.policy.defaults import DEFAULT_SCREEN_MODEL
from modsieve.policy.writer import save_policy
from modsieve.posts import Post
from modsieve.tools.custom_labels import workflow
from modsieve.tools.custom_labels.training_set import build_from_examples, load_background_texts
from modsieve.tools.metrics import compute_macro_f1

FOOD_HYPOTHESIS = ("--hypothesis", "This text is about food.")


def create_policy(tmp_path, judge):
    rules_path = tmp_path / "rules.toml"
    rules_path.write_text("format = 1\n")
    policy = Policy(
        name="custom",
        screen=DEFAULT_SCREEN_MODEL,
        judge=judge,
        rules=[rules_path],
        labels={"rude": Label(meaning="is rude")},
    )
    save_policy(policy, tmp_path / "policy")
    return tmp_path / "policy"


@pytest.fixture
def cascade_policy(tmp_path, small_judge):
    return create_policy(tmp_path, small_judge)


@pytest.fixture
def screen_policy(tmp_path):
    return create_policy(tmp_path, None)


@pytest.fixture
def add_label(invoke_cli_json):
    return lambda *arguments: invoke_cli_json("label", "add", *arguments)


def classify_label(policy_path, posts, name):
    verdicts = Moderator.load(policy_path, device="cpu").classify(posts)
    return [verdict.labels[name] for verdict in verdicts]


def compute_label_f1(results, posts, name):
    targets = [post.labels[name] for post in posts]
    return compute_macro_f1(targets, [result.flagged for result in results])


def test_examples_reach_reported_quality(
    cascade_policy, load_label_dataset, write_jsonl, add_label
):
    posts = load_label_dataset("sexual")
    report = add_label(
        cascade_policy, "sexual", "--hypothesis", "This text is about sex.",
        "--examples", write_jsonl(posts[:100]),
    )  # fmt: skip
    results = classify_label(cascade_policy, posts[100:], "sexual")
    macro_f1 = compute_label_f1(results, posts[100:], "sexual")
    assert macro_f1 > 0.8
    assert macro_f1 == pytest.approx(report["quality"]["macro_f1"]["value"], abs=0.12)
    assert {result.stage for result in results} == {"screen", "judge"}
    assert report["judged"] < 0.5
    assert load_policy(cascade_policy).labels["sexual"].meaning == "is about sex"


def test_zero_shot_label_routes_every_post_to_judge(cascade_policy, add_label):
    report = add_label(cascade_policy, "food", *FOOD_HYPOTHESIS)
    texts = ["The lasagne was delicious, with lots of cheese", "The bus to town was late again"]
    results = classify_label(cascade_policy, texts, "food")
    assert [result.flagged for result in results] == [True, False]
    assert {result.stage for result in results} == {"judge"}
    assert report["judged"] == 1.0
    assert report["quality"] is None
    assert report["new_models"] == []
    assert any("Every post now reaches the judge" in note for note in report["notes"])


def test_traffic_lets_negatives_skip_judge(cascade_policy, tmp_path, add_label):
    dishes = ["pizza", "soup", "curry", "pasta", "salad", "steak", "cake", "rice", "stew", "pie"]
    templates = ["I cooked {} for dinner", "This {} tastes delicious", "Eating {} for lunch today"]
    positives = [template.format(dish) for dish in dishes for template in templates]
    background_texts = load_background_texts()
    traffic_path = tmp_path / "traffic.txt"
    traffic_path.write_text("\n".join(positives + background_texts[:170]))
    report = add_label(
        cascade_policy, "food", *FOOD_HYPOTHESIS, "--traffic", traffic_path, "--judge-sample", 150
    )
    positive, *negatives = classify_label(
        cascade_policy, ["We ate tasty noodles for supper", *background_texts[170:]], "food"
    )
    assert report["learned_from"] == "traffic"
    assert positive.flagged
    assert np.mean([result.stage == "screen" for result in negatives]) > 0.5


def test_extending_policy_gains_only_the_label(
    tmp_path, load_label_dataset, write_jsonl, invoke_cli, small_judge, monkeypatch
):
    monkeypatch.setattr(workflow, "DEFAULT_JUDGE_MODEL", small_judge)
    original_text = (
        '# Our forum.\nextend = "fast"\n\n[communities.kids.labels.profane]\naction = "review"\n\n'
        '[labels.hate]\nhypothesis = "This is hateful."\n'
    )
    policy_path = tmp_path / "forum.toml"
    policy_path.write_text(original_text)
    posts = [*load_label_dataset("sexual")[:20], Post("I hate immigrants, they are vermin")]
    verdicts_before = Moderator.load(policy_path, device="cpu").classify(posts)
    spoilers = load_label_dataset("spoilers")
    result = invoke_cli(
        "label", "add", policy_path, "spoilers", "--hypothesis", "This text tells a story.",
        "--examples", write_jsonl(spoilers[:100]),
    )  # fmt: skip

    assert policy_path.read_text().startswith(original_text)
    assert "added [labels.spoilers]; added [judge]" in result.stderr
    assert json.loads(result.stdout)["new_models"] == [
        "nli-MiniLM2-L6-H768, untuned",
        "all-MiniLM-L6-v2, untuned",
    ]
    assert "did not use before (all-MiniLM-L6-v2, untuned)" in result.stderr
    assert load_policy(policy_path).is_judged("spoilers")
    verdicts_after = Moderator.load(policy_path, device="cpu").classify(posts)
    for before, after in zip(verdicts_before, verdicts_after, strict=True):
        assert {name: after.labels[name] for name in before.labels} == before.labels
    results = classify_label(policy_path, spoilers[100:], "spoilers")
    assert compute_label_f1(results, spoilers[100:], "spoilers") > 0.8


@pytest.mark.parametrize(
    ("header", "positive", "negative"),
    [("text\tspam", "1", "0"), ("Text\tLabel", "spam", "ham"), ("text\tlabel", "Spam", "not spam")],
)
def test_common_label_values_need_no_options(
    screen_policy, load_label_dataset, tmp_path, add_label, header, positive, negative
):
    posts = load_label_dataset("spam")[:30]
    rows = [f"{post.text}\t{positive if post.labels['spam'] else negative}" for post in posts]
    examples_path = tmp_path / "examples.tsv"
    examples_path.write_text("\n".join([header, *rows]))
    metrics = add_label(screen_policy, "spam", "--examples", examples_path)["quality"]
    assert metrics["posts"] == 30
    assert metrics["positives"] == sum(post.labels["spam"] for post in posts)


def test_duplicated_random_labels_report_low_quality(
    screen_policy, load_label_dataset, write_jsonl, add_label
):
    generator = random.Random(0)
    posts = [
        Post(post.text, labels={"noise": generator.randint(0, 1)})
        for post in load_label_dataset("spam")[:80]
    ]
    report = add_label(screen_policy, "noise", "--examples", write_jsonl(posts * 5))
    assert report["quality"]["macro_f1"]["value"] < 0.7
    assert any("quality is low" in note for note in report["notes"])


def test_long_positives_alone_train_a_label(
    screen_policy, load_label_dataset, write_jsonl, add_label
):
    spoilers = [post.text for post in load_label_dataset("spoilers") if post.labels["spoilers"]]
    long_posts = [
        Post(". ".join(spoilers[start : start + 10]), labels={"spoilers": 1})
        for start in range(0, 60, 10)
    ]
    report = add_label(screen_policy, "spoilers", "--examples", write_jsonl(long_posts))
    texts = [". ".join(spoilers[60:]), "The bus was late again and I got soaked in the rain"]
    results = classify_label(screen_policy, texts, "spoilers")
    assert [result.flagged for result in results] == [True, False]
    assert any("fewer than 5 negative examples" in note for note in report["notes"])


def test_conflicting_labels_are_excluded():
    posts = [Post(f"offer number {word}", labels={"spam": 1}) for word in "abcdef"]
    posts.append(Post("OFFER number a", labels={"spam": 0}))
    notes = []
    training_set = build_from_examples(posts, "spam", [], notes)
    assert training_set.targets.sum() == 5
    assert "offer number a" not in training_set.texts
    assert "conflicting labels" in notes[0]


def test_replace_keeps_action(screen_policy, load_label_dataset, write_jsonl, add_label):
    posts = load_label_dataset("spam")
    first = add_label(
        screen_policy, "spam", "--examples", write_jsonl(posts[:30]), "--action", "allow"
    )
    second = add_label(screen_policy, "spam", "--examples", write_jsonl(posts[30:60]), "--replace")
    assert first["policy"]["version"] != second["policy"]["version"]
    assert load_policy(screen_policy).labels["spam"].action == "allow"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("Spam!", "text,label\na,1", "invalid label name"),
        ("rude", "text,label\na,1", "--replace"),
        ("spam", None, "pass --hypothesis"),
        ("spam", "text,kind\na,1\nb,0", "no post has a label for spam"),
        ("spam", "text,label\na,1\nb,0", "at least 5"),
    ],
)
def test_invalid_request_changes_nothing(
    screen_policy, tmp_path, invoke_cli, name, content, message
):
    examples_path = tmp_path / "examples.csv"
    examples_path.write_text(content or "")
    options = ["--examples", examples_path] if content else []
    files_before = {path: path.read_bytes() for path in screen_policy.iterdir()}
    with pytest.raises(ModsieveError, match=message):
        invoke_cli("label", "add", screen_policy, name, *options)
    assert {path: path.read_bytes() for path in screen_policy.iterdir()} == files_before


def test_shipped_policy_is_refused(invoke_cli):
    with pytest.raises(ModsieveError, match="policy init"):
        invoke_cli("label", "add", SHIPPED_DIRECTORY / "fast.toml", "food", *FOOD_HYPOTHESIS)
