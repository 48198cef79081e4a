import pytest

from modsieve.policy import Label
from modsieve.tools.custom_labels.request import LabelRequest, build_label_settings

REQUEST = LabelRequest(name="self_harm")
SENTENCE = "The writer wants to hurt themselves."
DERIVED_MEANING = "matches the description “The writer wants to hurt themselves”"


@pytest.mark.parametrize(
    ("hypothesis", "previous_label", "expected"),
    [
        ("This text is about self-harm.", None, "is about self-harm"),
        (SENTENCE, None, DERIVED_MEANING),
        (None, None, "breaks the self_harm rule"),
        (None, Label(meaning="is worrying"), "is worrying"),
        (SENTENCE, Label(meaning="is worrying", hypothesis=SENTENCE), "is worrying"),
        (SENTENCE, Label(meaning="is sad", hypothesis="This text is sad."), DERIVED_MEANING),
        (
            SENTENCE,
            Label(meaning="breaks the self_harm rule", hypothesis=SENTENCE),
            DERIVED_MEANING,
        ),
    ],
)
def test_default_meaning(hypothesis, previous_label, expected):
    assert build_label_settings(REQUEST, hypothesis, previous_label)["meaning"] == expected


def test_explicit_meaning_overrides_hypothesis():
    request = LabelRequest(name="self_harm", meaning="needs support")
    assert build_label_settings(request, SENTENCE, None)["meaning"] == "needs support"
