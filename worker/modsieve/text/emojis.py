"""Replaces emoji by their names, and regional indicators that spell words by letters."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import emoji

from modsieve.text.edits import (
    CONTEXT_LIMIT,
    SCORED_SEGMENT,
    UNSCORED_SEGMENT,
    Edit,
    find_scored_segments,
)
from modsieve.text.lexicon import load_lexicon

_MAX_ORDINARY_EMOJI = 3
_MAX_INLINE_NAMES = 8
_MAX_INLINE_EMOJI = 12
_MAX_RETAINED_NAMES = 3
_MAX_UNSCORED_NAMES = 32
_MAX_COPIED_CHARS = 400
_MIN_HOSTILE_FRACTION = 0.25

_Occurrence = tuple[int, int, str]  # start, end and name

EMOJI_RUN = re.compile(
    r"[#*0-9]\ufe0f?\u20e3|[©®‼⁉\u2100-\u2bff\u3030-\u3299\U0001f000-\U0001faff]"
    r"[\u200d\ufe0f\u2100-\u2bff\U0001f000-\U0001faff\U000e0020-\U000e007f]{0,63}"
)
INDICATOR_RUN = re.compile(r"[🇦-🇿](?:[ \u200b-\u200d\u2060\ufe0f]{0,4}+[🇦-🇿])*+")
INDICATORS = re.compile(r"[🇦-🇿]+")

_INDICATOR_LETTERS = {ord("🇦") + index: ord("a") + index for index in range(26)}
_PERSON = re.compile(r"\b(?:wo)?m[ae]n\b|person|people|boy|girl|baby|child")
_SKIN_TONE = re.compile(r" ?(?:medium-)?(?:light|medium|dark) skin tone")
_HOSTILE_NAME = re.compile(
    r"\b(?:middle finger|knife|dagger|pistol|bomb|axe|coffin|crossbones|poo|vomiting|nauseated"
    r"|symbols on mouth|clown|monkey|gorilla|orangutan|pig|rat|cockroach|turban|headscarf"
    r"|wastebasket|rainbow flag|transgender|star of David|wheelchair)\b"
)
_HAS_LETTER = re.compile(r"[^\W\d_]").search


def _is_flag_sequence(indicators: str) -> bool:
    word = indicators.translate(_INDICATOR_LETTERS)
    if len(word) == 1 or (len(word) > 2 and word in load_lexicon().common_words):
        return False
    starts = range(0, len(indicators) - 1, 2)  # a truncated post may end with half of a flag
    return all(emoji.is_emoji(indicators[start : start + 2]) for start in starts)


def weigh_indicators(token: str) -> int:
    """Return the context weight of a token with regional indicators."""
    return 0 if all(map(_is_flag_sequence, INDICATORS.findall(token))) else CONTEXT_LIMIT


def decode_indicators(match: re.Match[str]) -> str:
    """Return an `INDICATOR_RUN` match as letters, unless it consists of flags."""
    if all(map(_is_flag_sequence, INDICATORS.findall(match[0]))):
        return match[0]
    return match[0].translate(_INDICATOR_LETTERS)


@lru_cache(maxsize=1 << 13)
def _get_name(sequence: str) -> str:
    name = emoji.demojize(sequence, delimiters=("", "")).replace("_", " ")
    return name if _PERSON.search(name) else _SKIN_TONE.sub("", name)


@lru_cache(maxsize=1 << 10)  # `EMOJI_RUN` bounds the length of a key
def _analyze_run(run: str) -> list[_Occurrence]:
    occurrences = []
    end = 0
    for token in emoji.analyze(run):
        start = run.find(token.chars, end)
        if start >= 0 and "LATIN" not in unicodedata.name(token.chars[0], ""):
            end = start + len(token.chars)
            occurrences.append((start, end, _get_name(token.chars)))
    return occurrences


def _find_emoji(text: str) -> Iterator[_Occurrence]:
    """Yield the start, end and name of each emoji, except for those that are letters."""
    for run in EMOJI_RUN.finditer(text):
        for start, end, name in _analyze_run(run[0]):
            yield run.start() + start, run.start() + end, name


def weigh_emoji(token: str) -> int:
    """Return the context weight of the emoji in `token`."""
    return sum(1 for _ in _find_emoji(token)) * CONTEXT_LIMIT // (_MAX_ORDINARY_EMOJI + 1)


def _name_in_place(text: str, occurrences: list[_Occurrence]) -> list[Edit]:
    """Return the edits that name each emoji, and drop immediate repeats."""
    edits = []
    previous_end = -1
    previous_name = ""
    for start, end, name in occurrences:
        is_repeat = name == previous_name and not text[previous_end:start].strip("\ufe0f")
        edits.append(Edit(start, end, "" if is_repeat else f" {name} "))
        previous_end = end
        previous_name = name
    return edits


def _copy_without_emoji(text: str, occurrences: list[_Occurrence]) -> Iterator[Edit]:
    """Yield the edits that append each scored segment again, without its emoji."""
    for position, segment_end in find_scored_segments(text):
        spans = [(start, end) for start, end, _ in occurrences if position <= start < segment_end]
        if not spans:
            continue
        separator = SCORED_SEGMENT
        for start, end in [*spans, (segment_end, segment_end)]:
            if text[position:start].strip():
                yield Edit(position, start, text[position:start], separator)
                separator = " "
            position = end


def _move_surplus_names(
    text: str, occurrences: list[_Occurrence], names: list[str]
) -> Iterator[Edit]:
    """Yield the edits that keep a few names in place and move the others to unscored segments.

    Those that stay are the hostile ones that are frequent or beside a word, or else the first ones
    of a text without words.
    """
    preferred_names = [name for name in names if _HOSTILE_NAME.search(name)]
    if len(preferred_names) < _MIN_HOSTILE_FRACTION * len(names):
        names_beside_words = {
            name
            for start, end, name in occurrences
            if _HAS_LETTER(text, max(0, start - 2), start) or _HAS_LETTER(text, end, end + 2)
        }
        preferred_names = [name for name in preferred_names if name in names_beside_words]
    if not preferred_names and not _HAS_LETTER(text):
        preferred_names = names
    retained_names = set(preferred_names[:_MAX_RETAINED_NAMES])
    other_names = [name for name in names if name not in retained_names]
    unscored_names = set(other_names[:_MAX_UNSCORED_NAMES])
    for start, end, name in occurrences:
        yield Edit(start, end, f" {name} " if name in retained_names else " ")
        if name in unscored_names:
            yield Edit(start, end, name, UNSCORED_SEGMENT)
        retained_names.discard(name)
        unscored_names.discard(name)


def name_emoji(text: str) -> Iterator[Edit]:
    """Yield the edits that replace emoji by their names, so that they cannot outweigh the words.

    A few are named in place. Several may be either the message or padding, so a short text is
    scored both with and without them. Many are padding.
    """
    occurrences = list(_find_emoji(text))
    names = list(dict.fromkeys(name for _, _, name in occurrences))
    if len(names) > _MAX_INLINE_NAMES or len(occurrences) > _MAX_INLINE_EMOJI:
        yield from _move_surplus_names(text, occurrences, names)
        return
    edits = _name_in_place(text, occurrences)
    yield from edits
    name_count = sum(1 for edit in edits if edit.replacement)
    if name_count > _MAX_ORDINARY_EMOJI and len(text) <= _MAX_COPIED_CHARS and _HAS_LETTER(text):
        yield from _copy_without_emoji(text, occurrences)
