"""The verdict's one-sentence explanation, without its final period."""

from modsieve.verdicts import Action, LabelVerdict, RuleEvidence, SpanEvidence

ACTION_PHRASES: dict[Action, str] = {
    "allow": "Allowed",
    "review": "Sent to review",
    "block": "Blocked",
}
_MAX_QUOTES = 3


def explain_label(action: Action, name: str, meaning: str, label: LabelVerdict) -> str:
    """Explain `action` by the flagged label `name`, whose policy text is `meaning`."""
    source = f"the {label.stage}"
    if label.stage == "rules":
        rule_names = [item.name for item in label.evidence if isinstance(item, RuleEvidence)]
        if rule_names:
            source = f"rule {rule_names[0]}"
    conjunction = ", though" if action == "allow" else ":"
    sentence = (
        f"{ACTION_PHRASES[action]}{conjunction} this post {meaning} "
        f"({name}, {min(label.score, 0.99):.0%}, by {source})"
    )
    quotes = [_format_quote(item.text) for item in label.evidence if isinstance(item, SpanEvidence)]
    if quotes:
        sentence += "; see " + ", ".join(list(dict.fromkeys(quotes))[:_MAX_QUOTES])
    return sentence


def _format_quote(text: str) -> str:
    if not text.isprintable():
        text = "".join(filter(str.isprintable, text.replace("\n", " ")))
    return f"“{text}”"
