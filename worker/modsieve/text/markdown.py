"""Removes Markdown links and emphasis, spoiler bars and code marks, also inside a word."""

import re
from collections.abc import Iterator

from modsieve.text.deobfuscation import expand_masked_word
from modsieve.text.edits import CONTEXT_LIMIT, SCORED_SEGMENT, Edit
from modsieve.text.lexicon import load_lexicon
from modsieve.text.phrases import append_phrase

HAS_MARKER = re.compile(r"[*_~|`^]").search

_LINK = re.compile(
    r"""!?\[(?P<label>[^\[\]]*+)\]\( ?(?P<target>(?:[^\s()\[\]]|\(\w*+\))++)"""
    r"""(?: +"(?P<title>[^"\[\]]*+)")? ?\)"""
)
_INNER_PAIRS = ("**", "__", "~~", "||", "`")
_MARKERS = re.compile(r"[*_~|`^]+")
_MARKED_WORD = re.compile(r"(?<![A-Za-z0-9*_~|`^])[A-Za-z0-9]*+(?:[*_~|`^]++[A-Za-z0-9]*+)++")
_OPENING_MARKERS = re.compile(r"""(?<![A-Za-z0-9*_~|`^])[*_~|`^]++["'(@#]?[A-Za-z0-9]""")


def remove_links(text: str) -> Iterator[Edit]:
    """Yield the edits that reduce `[label](target "title")` to its label."""
    for match in _LINK.finditer(text):
        yield Edit(match.start(), match.start("label"), "")
        yield Edit(match.end("label"), match.end(), "")
        yield from append_phrase(text, *match.span("target"))
        if match["title"]:
            yield Edit(*match.span("title"), match["title"], SCORED_SEGMENT)


def weigh_markers(token: str) -> int:
    """Return the context weight of `token`, whose markers a later token may close."""
    return CONTEXT_LIMIT if _OPENING_MARKERS.search(token) else 0


def _choose_inner_replacement(word: str) -> str | None:
    """Return what replaces the markers inside `word`, or None if they are not markup."""
    parts = _MARKERS.split(word.lower())
    if len(parts) == 1 or ("*" in word and expand_masked_word(word.lower())):
        return None
    lexicon = load_lexicon()
    joined = "".join(parts)
    if joined in lexicon.sensitive_words:
        return ""
    is_mask = len(parts) == 2 and "*" in word and len(joined) < 4  # f**k
    if len(word) - len(joined) > 1 and joined in lexicon.rank and not is_mask:
        return ""
    markers = _MARKERS.findall(word)
    is_pair = len(markers) == 2 and markers[0] == markers[1] and markers[0] in _INNER_PAIRS
    if is_pair and not lexicon.common_words.issuperset(parts):
        return ""
    familiar_count = sum(part in lexicon.familiar_words for part in parts)
    has_words = len(joined) >= 2.5 * len(parts) and familiar_count >= 0.75 * len(parts)
    return " " if has_words and len(word) - len(joined) > 1 else None


def remove_markers(text: str) -> Iterator[Edit]:
    """Yield the edits that remove paired markers around words, and markers inside a word."""
    last_indexes = {marker: text.rfind(marker) for marker in "*_~|`^"}
    open_markers: set[str] = set()
    for match in _MARKED_WORD.finditer(text):
        start, end = match.span()
        word = match[0].strip("*_~|`^")
        word_start = start + match[0].index(word) if word else start
        word_end = word_start + len(word)
        opening = _OPENING_MARKERS.match(text, start)
        if opening and not (not word and text[start] in open_markers):
            markers_end = word_start if word else end
            if last_indexes[text[start]] >= markers_end:
                open_markers.update(text[start:markers_end])
                yield Edit(start, markers_end, "")
            if not word:
                continue
        replacement = _choose_inner_replacement(word)
        closed_markers = set(text[word_end:end])
        if replacement is not None:
            for inner in _MARKERS.finditer(text, word_start, word_end):
                open_markers ^= set(inner[0])
                yield Edit(*inner.span(), replacement)
        if closed_markers & open_markers:
            open_markers -= closed_markers
            yield Edit(word_end, end, "")
