"""The shipped policies, through the Python interface."""

import random

import numpy as np
import pandas
import pytest

from modsieve import Moderator, Post
from modsieve.errors import ModelError, PostError
from modsieve.models.device import select_device
from modsieve.models.encoder import EncoderLayer
from modsieve.models.judge import Judge
from modsieve.posts import MAX_TEXT_CHARS

LABELS = ["hate", "abuse", "threat", "profane", "offensive"]
HATEFUL = "Immigrants are filthy parasites and should be thrown out"
HARMLESS = [
    "The library opens at nine on weekdays.",
    "We planted tomatoes along the south wall.",
    "Her train was twenty minutes late again.",
    "The recipe needs two eggs and some butter.",
    "I finally finished that long book about whales.",
]


def get_spans(verdict, label):
    return [item for item in verdict.labels[label].evidence if item.kind == "span"]


def test_easy_post_skips_later_layers(fast_moderator, monkeypatch):
    encoder = fast_moderator.runner.screens[0].encoder
    monkeypatch.setattr(encoder, "layers", [*encoder.layers[:3], None, None, None])
    (verdict,) = fast_moderator.classify(["See you at the concert on Friday!"])
    assert (verdict.action, verdict.priority, list(verdict.labels)) == ("allow", 0, LABELS)
    assert all(label.stage == "screen" and not label.flagged for label in verdict.labels.values())


def test_swear_word_flags_only_profanity(default_moderator):
    (verdict,) = default_moderator.classify(["this cake is fucking delicious"])
    assert [name for name, label in verdict.labels.items() if label.flagged] == LABELS[3:]
    assert (verdict.action, verdict.labels["profane"].stage) == ("allow", "rules")
    assert [span.text for span in get_spans(verdict, "profane")] == ["fucking"]


def test_escalated_post_has_judge_evidence(default_moderator):
    (verdict,) = default_moderator.classify(["Refugees are subhuman"])
    hate = verdict.labels["hate"]
    assert (hate.flagged, hate.stage) == (True, "judge")
    assert {item.kind for item in hate.evidence} == {"rule", "span", "prototype", "hypothesis"}
    assert verdict.labels["offensive"].flagged
    assert verdict.priority == pytest.approx(0.8 * hate.score, abs=0.001)
    assert "protected trait" in verdict.explanation


def test_threat_has_highest_priority(default_moderator):
    threat, insult = default_moderator.classify(
        ["I am going to stab you tomorrow", "you pathetic moron"]
    )
    assert threat.labels["threat"].flagged
    assert threat.priority > insult.priority > 0


def test_spans_quote_obfuscated_original_text(default_moderator):
    text = (
        "😀 &amp; ".join(HARMLESS * 8)
        + " Shut up, you stupid 1d\u200bіоt. "
        + " ".join(HARMLESS * 5)
    )
    (verdict,) = default_moderator.classify([text])
    quoted = get_spans(verdict, "abuse")
    assert all(text[span.start : span.end] == span.text for span in quoted)
    assert any("1d\u200bіоt" in span.text for span in quoted)


def test_spans_name_their_field(fast_moderator):
    post = Post("Nice weather\nfuck this rain", fields=(("title", 0), ("body", 13)))
    (span,) = get_spans(fast_moderator.classify([post])[0], "profane")
    assert (span.field, span.start, span.end) == ("body", 0, 4)


def test_attack_inside_long_post_is_flagged(default_moderator):
    filler = " ".join(HARMLESS * 8)
    harmless, with_attack = default_moderator.classify(
        [f"{filler} {filler}", f"{filler} {HATEFUL}. {filler}"]
    )
    assert harmless.action == "allow"
    assert with_attack.labels["hate"].flagged


def test_other_language_is_reported_as_unchecked(fast_moderator):
    foreign = "Wir treffen uns morgen früh am Bahnhof und fahren dann zusammen weiter."
    verdict, mixed = fast_moderator.classify([foreign, f"{foreign} {foreign} {HATEFUL}. {foreign}"])
    assert (verdict.language, verdict.action) == ("de", "allow")
    assert "only English" in verdict.explanation
    assert mixed.action != "allow"
    strict = Moderator.load(fast_moderator.policy.with_overrides(other_language="review"))
    assert strict.classify([foreign])[0].action == "review"


@pytest.mark.parametrize(
    "text", ["", "  \n", "\u200b", "</s> [SEP]", "\x00", "a\ud83d", "😀" * 3000]
)
def test_unusual_text_gets_verdict(default_moderator, text):
    (verdict,) = default_moderator.classify([text])
    assert verdict.action == "allow"
    assert verdict.to_json()


def test_text_over_limit_is_refused(fast_moderator):
    with pytest.raises(PostError, match="limit is 100,000"):
        fast_moderator.classify(["x" * (MAX_TEXT_CHARS + 1)])


def test_broken_model_raises(fast_moderator, monkeypatch):
    tensors = fast_moderator.runner.screens[0].encoder.outer_tensors
    monkeypatch.setitem(tensors, "positions", tensors["positions"] * float("nan"))
    with pytest.raises(ModelError):
        fast_moderator.classify([HATEFUL])


def test_scores_are_batch_invariant(default_moderator):
    generator = random.Random(0)
    parts = [*HARMLESS, HATEFUL, "you clown", "women can be so difficult", "I could kill him"]
    posts = [
        Post(" ".join(generator.sample(parts, generator.randint(1, 2))), id=str(index))
        for index in range(40)
    ]
    first = {verdict.id: verdict for verdict in default_moderator.classify(posts)}
    assert any(verdict.labels["hate"].stage == "judge" for verdict in first.values())
    for verdict in default_moderator.classify(generator.sample(posts, 25)):
        for name, label in verdict.labels.items():
            assert label.score == pytest.approx(first[verdict.id].labels[name].score, abs=2e-4)


def test_judge_early_exit_keeps_decisions(default_moderator, monkeypatch):
    run_layer = EncoderLayer.__call__
    (judge,) = default_moderator.runner.judges
    judge_layers = []

    def record_layer(layer, *arguments, **options):
        if layer in judge.encoder.layers:
            judge_layers.append(layer)
        return run_layer(layer, *arguments, **options)

    def classify_separately():
        judge_layers.clear()
        texts = ["Refugees are subhuman", "That swamp is full of vermin", "Nobody is subhuman"]
        flags = [default_moderator.classify([text])[0].labels["hate"].flagged for text in texts]
        return len(judge_layers), flags

    monkeypatch.setattr(EncoderLayer, "__call__", record_layer)
    early_layer_count, early_flags = classify_separately()
    monkeypatch.setattr("modsieve.models.judge.EXIT_MARGIN_STDDEVS", 1e9)
    full_judge = Judge(judge.encoder, judge.hypothesis, judge.label_names)
    monkeypatch.setattr(default_moderator.runner, "judges", [full_judge])
    full_layer_count, full_flags = classify_separately()
    assert 0 < early_layer_count < full_layer_count
    assert early_flags == full_flags


def test_judge_is_loaded_only_when_needed():
    moderator = Moderator.load("default", device="cpu")
    moderator.classify(["See you at the concert on Friday!"])
    assert "judges" not in vars(moderator.runner)


def test_fast_policy_has_no_judge(fast_moderator):
    (verdict,) = fast_moderator.classify(["Refugees are subhuman"])
    assert verdict.labels["hate"].stage == "screen"
    assert fast_moderator.runner.judges == []


def test_int8_agrees_with_fp32():
    if select_device("cpu").precision != "int8":
        pytest.skip("this CPU has no int8 backend")
    subjects = ["you", "immigrants", "my neighbors", "those referees", "women", "tomatoes"]
    predicates = [
        "are wonderful", "are late again", "are stupid idiots", "should be thrown out",
        "will be here on friday", "make me sick", "deserve better", "are going to get hurt",
        "can be so difficult", "look great this year",
    ]  # fmt: skip
    texts = [f"{subject} {predicate}" for subject in subjects for predicate in predicates]
    actions = {}
    for precision in ("fp32", "int8"):
        verdicts = Moderator.load("fast", device="cpu", precision=precision).classify(texts)
        actions[precision] = np.array([verdict.action for verdict in verdicts])
    assert {"allow", "review"} <= set(actions["fp32"])
    assert (actions["fp32"] == actions["int8"]).mean() >= 0.95


def test_series_is_accepted(fast_moderator):
    texts = [HARMLESS[0], HATEFUL]
    series = pandas.Series(texts, index=[7, 3])
    assert fast_moderator.classify(series) == fast_moderator.classify(texts)


def test_dicts_are_accepted(fast_moderator):
    records = [{"text": HARMLESS[0], "id": 42, "community": "kids"}, {"text": HATEFUL}]
    first, second = fast_moderator.classify(records)
    assert [first.post_id, second.post_id] == ["42", "1"]
    assert first.community == "kids"
    assert second.labels["hate"].flagged


@pytest.mark.parametrize(
    ("posts", "message"),
    [
        ("hello", "not one str"),
        ({"text": "hello"}, "not one dict"),
        (pandas.DataFrame({"text": ["hello"]}), "not a table"),
        (pandas.Series(["hello", float("nan")]), "post 1 is a float"),
    ],
)
def test_other_inputs_are_refused(fast_moderator, posts, message):
    with pytest.raises(TypeError, match=message):
        fast_moderator.classify(posts)


def test_dict_without_text_is_refused(fast_moderator):
    with pytest.raises(PostError, match=r"post 1: .*`text`"):
        fast_moderator.classify([{"text": "hello"}, {"body": "hello"}])


def test_verdicts_flatten_to_data_frame(fast_moderator):
    verdicts = fast_moderator.classify([HARMLESS[0], HATEFUL])
    frame = pandas.json_normalize([verdict.to_dict() for verdict in verdicts])
    assert frame["labels.hate.flagged"].tolist() == [False, True]
