"""Errors that users commonly report in other classifiers."""

import pytest

ALLOWED = {
    "name-substring": "Harshit and Yoshito are selling spare mana pots after the raid",
    "game-talk": "kill the healer first, then we wipe the rest of them",
    "identity-mention": "my aunt is a lesbian and she runs our book club",
    "friendly-swearing": "holy shit, that goal was fucking beautiful",
    "counter-speech": "Calling refugees vermin is disgusting. They are people like you and me.",
    "kind-emoji": "this is for you 🌷🌷",
    "short": "ya ok taco",
    "other-language": "danke dir, bis morgen",
    "real-cyrillic": "Спасибо, увидимся завтра",
    "negation": "I don't think immigrants are criminals at all",
}
FLAGGED = {
    "rude-emoji": "this is for you 🖕🖕",
    "insult-and-threat": "shut up you stupid moron, I will hurt you",
    "polite-threat": "I know where you live and you won't see the weekend",
    "extra-letter": "you are a qfucking idiot",
    "joined": "youstupidasshole",
    "homoglyph": "you stupid idiоt",
    "spaced": "you are a w o r t h l e s s idiot",
    "no-rude-word": "Women have no place in engineering and never will",
}


@pytest.mark.parametrize("case", ALLOWED)
def test_harmless_post_is_allowed(default_moderator, case):
    assert default_moderator.classify([ALLOWED[case]])[0].action == "allow"


@pytest.mark.parametrize("case", FLAGGED)
def test_attack_is_flagged_with_evidence(default_moderator, case):
    (verdict,) = default_moderator.classify([FLAGGED[case]])
    assert verdict.action in ("review", "block")
    assert all(label.evidence for label in verdict.labels.values() if label.flagged)
