"""Removes BBCode, the id syntax of chat platforms, and color codes."""

import re
from collections.abc import Iterator

from modsieve.text.edits import Edit
from modsieve.text.lexicon import load_lexicon
from modsieve.text.phrases import append_phrase

CONTROL_SEQUENCE = re.compile(
    r"(?:\x1b|\\x1b|\\033|\\e)\[[0-9;:]{0,40}+[A-Za-z]"  # ANSI
    r"|\x03\d{1,2}+(?:,\d{1,2})?|\x04[0-9A-Fa-f]{6}"  # IRC
    r"|§[0-9a-fk-orxA-FK-ORX](?!\d)|[&§]#[0-9A-Fa-f]{6}(?!;)"  # Minecraft
    r"|\{#?[0-9A-Fa-f]{6}\}|\|c[0-9A-Fa-f]{8}|(?<!\|)\|r(?![a-z|])"  # other games
    r"|(?<![\w~])~[rgbypohsw]~(?![a-z]~)"
    r"|```|>!(?=\w)|!<(?!\w)"  # code fences and Reddit spoilers
)
CODED_WORD = re.compile(r"(?<![A-Za-z'])[A-Za-z']*+(?:(?:&[0-9a-fk-or]|\^[0-9])[A-Za-z']*+)++")

_AMBIGUOUS_COLOR_CODE = re.compile(r"[&^].")
_CHAT_TOKEN = re.compile(
    r"<(?:(?:@[!&]?|#)(?=[A-Z]{0,4}\d)[0-9A-Z]{5,24}"  # users, roles and channels
    r"|!(?:here|channel|everyone|subteam\^\w{1,24})|t:-?\d{1,12}(?::\w)?"  # groups and times
    r"|(?:a?:|/)(?P<name>[\w -]{1,64}):\d{5,24}"  # custom emoji and commands
    r"|(?P<link>(?:https?://|mailto:)[^\s<>|]++))(?:\|(?P<label>[^<>]*+))?>"
    r"|>>\d{5,12}"  # imageboard replies
)
_BBCODE_NAME = (
    r"\[/?(?:(?P<inline>[bius]|url|colou?r|size|font|spoiler|su[bp]|strike|email|highlight)"
    r"|quote|code|img|list|li|[ou]l|\*|center|left|right|indent|table|t[rdh]|h[r1-6]|youtube|video)"
)
_BBCODE_TAG = re.compile(_BBCODE_NAME + r"(?P<value>(?: \w++)?=[^\[\]]*+)?\]", re.IGNORECASE)
HAS_BBCODE = re.compile(_BBCODE_NAME + r"(?:[\]= ]|\Z)", re.IGNORECASE).search


def remove_ambiguous_color_codes(match: re.Match[str]) -> str:
    """Return a `CODED_WORD` match without codes such as `&c` and `^1`, if it is a word then.

    `r&b`, `salt&fat` and `x^2` stay as they are.
    """
    written = match[0]
    word = _AMBIGUOUS_COLOR_CODE.sub("", written)
    ranks = load_lexicon().rank
    if not word:
        return "" if len(written) > 2 else written
    if written[-2] in "&^" and written[0] not in "&^" and len(word) < 3:
        return written
    parts = written.lower().strip("&").split("&")
    if all(len(part) > 2 and part in load_lexicon().common_words for part in parts):
        return written
    has_several_codes = len(written) - len(word) > 2
    return word if has_several_codes or word.lower().partition("'")[0] in ranks else written


def replace_chat_tokens(text: str) -> Iterator[Edit]:
    """Yield the edits that reduce Discord, Slack and imageboard ids to what a reader sees."""
    for match in _CHAT_TOKEN.finditer(text):
        start, end = match.span()
        if match["link"]:
            yield Edit(start, start + 1, " ")
            yield Edit(match.end("link"), match.end("link") + 1, " ")
            if match["label"] is not None:
                yield Edit(end - 1, end, " ")
            continue
        yield Edit(start, end, " ")
        for group in ("name", "label"):
            if match[group]:
                yield from append_phrase(text, *match.span(group))


def remove_bbcode(text: str) -> Iterator[Edit]:
    """Yield the edits that remove BBCode tags, and keep a statement in a tag's value."""
    tags = list(_BBCODE_TAG.finditer(text))
    if len(tags) == 1 and not tags[0]["value"] and not tags[0][0].startswith("[/"):
        return  # prose such as [video] or [s]he
    for match in tags:
        is_around_link = (match["inline"] or "").lower() == "url" and not match["value"]
        yield Edit(*match.span(), "" if match["inline"] and not is_around_link else " ")
        if match["value"]:
            yield from append_phrase(text, *match.span("value"))
