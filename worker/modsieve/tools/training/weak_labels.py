"""Heuristic pseudo-labels for what a source leaves unknown. Source labels are never changed."""

import re
from collections.abc import Mapping

_PROFANITY = re.compile(
    r"\b(?:\w*fuck\w*|(?:bull|dip|horse|bat)?shit(?:s|ty|ting|ted|hole|holes|head|bag|e)?"
    r"|bitch\w*|cunts?|(?:dumb|jack|bad)?ass(?:es|holes?)?|arse(?:hole)?s?|dick(?:heads?|s)|"
    r"pussy|pussies|twats?|wankers?|bastards?|cocksuckers?|whores?|sluts?|piss(?:ed)?|stfu|gtfo)\b"
)
_MILD_PROFANITY = re.compile(
    r"\b(?:damn\w*|hell|crap\w*|wtf|dick|cock|hoes?|af|lmf?ao|fck\w*|tits|bollocks|bloody|shag)\b"
)
_VIOLENCE = re.compile(
    r"\b(?:kill|murder|sho[o]?t|stab|hang|hung|lynch|gas|burn|beat|punch|rap(?:e|ing)|die|dead|death"
    r"|exterminat|eradicat|execut|slaughter|bomb|nuke|hurt|tortur|drown|bullet|rope|wipe|choke|slap"
    r"|smash|strangl|suffer|blood|destroy|gun|knife|pistol|kys|throat|genocid|oven|kick|purge)"
)
# In a hateful post, these may introduce a threat that contains no violent word.
_INTENT = re.compile(
    r"(?:\b(?:will|gonna|going to|hope|wish|deserves?|(?:should|must|needs? to) (?:all )?be)|'ll)\b"
)
_CALL_TO_VIOLENCE = re.compile(
    r"\b(?:(?:should|must|needs? to|deserves? to|ought to|have to) (?:all |just )?"
    r"(?:be |get )?(?:all )?"
    r"(?:die|dead|killed|shot|hanged|hung|lynched|gassed|burn(?:ed|t)?|beaten|raped|executed|"
    r"exterminated|eradicated|slaughtered|wiped out|put down|drowned|tortured|murdered)"
    r"|(?:i(?: will|'ll|'m going to|'m gonna| want to| wanna| am going to| would)|let'?s|we should"
    r"|we need to|time to|we must) (?:just |fucking )?(?:kill|shoot|stab|hang|lynch|gas|burn|rape|"
    r"murder|punch|exterminate|slaughter|strangle)"
    r"|(?:^|[.!,] )(?:kill|gas|hang|shoot|burn|nuke) (?:all|the|them|every|yourself)|death to"
    r"|hope (?:you|they|he|she) (?:all )?dies?)\b"
)
_SOFT_NEGATIVE = 0.1

_PseudoLabels = dict[str, float | None]
"""None means that the heuristics explicitly abstain."""


def fill_unknown_labels(
    text: str, source_labels: Mapping[str, int], teacher_scores: Mapping[str, float] | None
) -> dict[str, float]:
    """Return `source_labels` with the pseudo-labels that the patterns and the teacher support.

    Args:
        text: A normalized post.
        source_labels: The dataset's labels. They are empty for background traffic.
        teacher_scores: toxic-bert's probabilities by class name, if it scored the post.
    """
    has_profanity = bool(_PROFANITY.search(text))
    has_violence = bool(_VIOLENCE.search(text))
    labels: _PseudoLabels = {"profane": 0, "threat": 0}
    if has_profanity:
        labels["profane"] = 1
    elif _MILD_PROFANITY.search(text):
        labels["profane"] = None
    if has_violence or (source_labels.get("hate") and _INTENT.search(text)):
        labels["threat"] = None

    if not source_labels:
        labels |= _label_background_post(teacher_scores, has_profanity)
    if teacher_scores:
        labels = _apply_teacher(labels, source_labels, teacher_scores, has_profanity, has_violence)
    labels |= _label_threat(text, source_labels, teacher_scores, has_violence)

    if has_profanity:
        labels["offensive"] = 1
    elif source_labels.get("hate") == 0 and labels["profane"] == 0:
        # Hate datasets determine `offensive` only for positives, so without soft negatives a model
        # would learn their topics as the label.
        labels.setdefault("offensive", 1 if labels.get("abuse") else _SOFT_NEGATIVE)
    pseudo_labels = {name: value for name, value in labels.items() if value is not None}
    return pseudo_labels | dict(source_labels)


def _label_background_post(
    teacher_scores: Mapping[str, float] | None, has_profanity: bool
) -> _PseudoLabels:
    is_toxic = teacher_scores is not None and teacher_scores["toxic"] >= 0.3
    if not is_toxic and not has_profanity:
        return {"hate": 0, "abuse": 0, "threat": 0, "offensive": 0}
    if teacher_scores and teacher_scores["identity_hate"] < 0.1:
        return {"hate": 0}
    return {}


def _apply_teacher(
    labels: _PseudoLabels,
    source_labels: Mapping[str, int],
    teacher_scores: Mapping[str, float],
    has_profanity: bool,
    has_violence: bool,
) -> _PseudoLabels:
    labels = dict(labels)
    is_hateful = bool(source_labels.get("hate"))
    # The `insult` class also responds to untargeted profanity, which needs higher thresholds.
    lower, upper = (0.25, 0.8) if has_profanity else (0.08, 0.5)
    if teacher_scores["insult"] > upper:
        labels.setdefault("abuse", 1)
    elif not is_hateful and (has_profanity or not source_labels.get("offensive")):
        labels.setdefault("abuse", 0 if teacher_scores["insult"] < lower else None)
    if teacher_scores["toxic"] < 0.02 and source_labels.get("hate") == 0:
        labels["offensive"] = 0
    if source_labels and "hate" not in source_labels and teacher_scores["identity_hate"] < 0.03:
        labels["hate"] = 0
    if has_violence and teacher_scores["threat"] < 0.004 and not is_hateful:
        labels["threat"] = 0
    return labels


def _label_threat(
    text: str,
    source_labels: Mapping[str, int],
    teacher_scores: Mapping[str, float] | None,
    has_violence: bool,
) -> _PseudoLabels:
    offensive = source_labels.get("offensive")
    if offensive == 0:
        return {"threat": 0}
    if offensive:
        is_teacher_positive = teacher_scores and teacher_scores["threat"] > 0.5
        if is_teacher_positive or _CALL_TO_VIOLENCE.search(text):
            return {"threat": 1, "abuse": 1}
    elif has_violence and source_labels.get("hate") == 0:
        is_teacher_negative = teacher_scores and teacher_scores["threat"] < 0.3
        return {"threat": 0 if is_teacher_negative else None}
    return {}
