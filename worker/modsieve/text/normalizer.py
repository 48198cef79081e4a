"""The normalizer for training and serving, with a map back to the original offsets.

The module `steps` defines the result. In most posts no step acts across a space, so
`normalize_text` joins cached results for single tokens. Each cached token carries a context
weight, which bounds how much it can contribute to such a step. If the weights of a post reach
`CONTEXT_LIMIT`, the steps run on the whole post instead.
"""

import re
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate

from modsieve.text import deobfuscation, foreign_text, padding, references
from modsieve.text.edits import CONTEXT_LIMIT, Edit, EditedText, Span
from modsieve.text.lexicon import load_lexicon
from modsieve.text.phrases import MIN_LONG_WORD_CHARS
from modsieve.text.steps import select_steps

_MAX_CACHE_BYTES = 32 << 20
_CACHE_ENTRY_OVERHEAD_BYTES = 200
_MAX_TOKEN_CHARS = 128
_MAX_CACHED_POST_CHARS = 2000  # a longer post nearly always reaches `CONTEXT_LIMIT`

# A cached token ends with one mark for each unit of its context weight.
_WEIGHT_MARK = "\x00"
_NEEDS_CONTEXT = _WEIGHT_MARK * CONTEXT_LIMIT
_FOREIGN_WORD_MARKS = _WEIGHT_MARK * foreign_text.FOREIGN_WORD_WEIGHT

_ANY_WORD = "word"
_PUNCTUATION = r""".,!?:;"'()/+%…‘’“”—-"""
_SIMPLE_TOKEN = re.compile(rf"(?!www)(#?[A-Za-z0-9]++)([{_PUNCTUATION}]{{0,6}})")
_WORD_OR_HASHTAG = re.compile(r"(#?[A-Za-z0-9]+)")
_HAS_SPECIAL_SYNTAX = re.compile(
    rf"[^A-Za-z0-9#{_PUNCTUATION}]|#(?![A-Za-z])|![a-z]|://|www"
    r"|[./…—-][A-Za-z0-9][./…—-]"  # spaced letters
).search
_MENTION_RUN = re.compile(r"@user(?<![\w@]@user)(?: @user\b)++")
_SPACED_LETTERS_HINT = re.compile(r" [a-z0-9] [a-z0-9](?![a-z0-9'])")


def normalize_without_cache(text: str) -> str:
    """Return the same result as `normalize_text`, by running every step on the whole `text`."""
    for step in select_steps(text):
        if step.applies(text):
            text = step.rewrite(text)
    return text.lower()  # keeps the length: İ, the one letter that would grow, is already folded


def _apply_steps_to_token(token: str) -> str:
    if token.endswith("RT"):  # a retweet marker is part of the mention after it
        return _NEEDS_CONTEXT
    weight = 0
    for step in select_steps(token):
        if not step.applies(token):
            continue
        if step.weigh_context:
            weight += step.weigh_context(token)
            if weight >= CONTEXT_LIMIT:
                return _NEEDS_CONTEXT
            if not step.acts_below_limit:
                continue
        token = step.rewrite(token)
    if not token.isprintable() or (weight and not token):
        return _NEEDS_CONTEXT
    return token.lower() + _WEIGHT_MARK * weight


@lru_cache(maxsize=1 << 12)
def _normalize_punctuation(punctuation: str, before: str, after: str) -> str:
    """Return the normalized `punctuation` between two placeholder words, which may be empty."""
    normalized = _apply_steps_to_token(before + punctuation + after)
    return normalized.replace(_ANY_WORD, "")


def _normalize_word(written: str) -> str | None:
    """Return a normalized alphanumeric word or hashtag, or None if it needs all the steps."""
    is_hashtag = written[0] == "#"
    word = written.removeprefix("#")
    if len(word) >= MIN_LONG_WORD_CHARS or word == "RT":
        return None
    lowered = word.lower()
    lexicon = load_lexicon()
    if lowered not in lexicon.rank:
        if is_hashtag and word[0].isdigit():  # such as #1, which keeps its sign
            return "#" + _look_up_token(word)
        if is_hashtag and word != lowered:
            parts = deobfuscation.split_identifier(word).split()
            if len(parts) > 1:
                return " ".join(map(_look_up_token, parts))
        if not lowered.isalpha():
            if deobfuscation.deobfuscate_word(word) != word:
                return None
            return lowered + _WEIGHT_MARK * padding.weigh_ids(word)
        if lexicon.may_be_obfuscated(lowered):
            plain = deobfuscation.deobfuscate_word(word).lower()
            return _NEEDS_CONTEXT if foreign_text.is_typo_correction(word, plain) else plain
    if word != lowered:
        return lowered
    return word + _FOREIGN_WORD_MARKS if word in lexicon.foreign_words else word


def _normalize_token(token: str) -> str:
    """Return the normalized `token` and its weight marks.

    Words, hashtags and ordinary punctuation are normalized separately, which is much faster than
    running all the steps and gives the same result.
    """
    if len(token) > _MAX_TOKEN_CHARS:
        return _NEEDS_CONTEXT
    if token.isalpha() and token.isascii():
        return _normalize_word(token) or _apply_steps_to_token(token)
    match = _SIMPLE_TOKEN.fullmatch(token)
    if match:
        word, punctuation = match.groups()
        if punctuation:
            return _look_up_token(word) + _normalize_punctuation(punctuation, _ANY_WORD, "")
        return _normalize_word(word) or _apply_steps_to_token(token)
    if token.startswith("\ufe0f") and "\u20e3" not in token:  # what remains of a removed emoji
        return _look_up_token(token.lstrip("\ufe0f"))
    may_be_id = len(token) >= padding.MIN_COMPOSITE_ID_CHARS and padding.HAS_ID(token)
    if may_be_id or _HAS_SPECIAL_SYNTAX(token):
        return _apply_steps_to_token(token)
    pieces = _WORD_OR_HASHTAG.split(token)  # punctuation at the even indexes
    for index in range(0, len(pieces), 2):
        next_word = pieces[index + 1] if index + 1 < len(pieces) else ""
        is_before_hashtag = next_word.startswith("#")
        if pieces[index]:
            before = _ANY_WORD if index else ""
            after = _ANY_WORD if next_word and not is_before_hashtag else ""
            pieces[index] = _normalize_punctuation(pieces[index], before, after)
        if is_before_hashtag and (index or pieces[index]):
            pieces[index] += " "
        if next_word:
            pieces[index + 1] = _look_up_token(next_word)
    return "".join(pieces)


class _TokenCache(dict[str, str]):
    """Normalized tokens. It is emptied when it reaches `_MAX_CACHE_BYTES`."""

    __slots__ = ("size_bytes",)

    def __init__(self) -> None:
        self.size_bytes = 0

    def __missing__(self, token: str) -> str:
        normalized = _normalize_token(token)
        if normalized == token:
            normalized = token  # one string object as both key and value
        if self.size_bytes > _MAX_CACHE_BYTES:
            self.clear()
        self.size_bytes += _CACHE_ENTRY_OVERHEAD_BYTES + 4 * (len(token) + len(normalized))
        self[token] = normalized
        return normalized

    def clear(self) -> None:
        super().clear()
        self.size_bytes = 0


_token_cache = _TokenCache()
_look_up_token = _token_cache.__getitem__


def clear_caches() -> None:
    """Empty the token and spelling caches, so that a benchmark can time unseen text."""
    _token_cache.clear()
    deobfuscation.deobfuscate_word.cache_clear()


def _split_tokens(text: str) -> list[str]:
    return text.replace("\n", " ").split(" ")


def _join_cached_tokens(text: str) -> str | None:
    """Return the normalized tokens of `text`, or None if a step may act across its spaces."""
    if len(text) > _MAX_CACHED_POST_CHARS:
        return None
    joined = " ".join(filter(None, map(_look_up_token, _split_tokens(text))))
    if _WEIGHT_MARK in joined:
        if joined.count(_WEIGHT_MARK) >= CONTEXT_LIMIT:
            return None
        joined = joined.replace(_WEIGHT_MARK, "")
    return None if _SPACED_LETTERS_HINT.search(joined) else joined


def _shorten_placeholder_runs(joined: str) -> str:
    if "link" in joined:
        joined = references.PLACEHOLDER_RUN.sub(references.shorten_placeholder_run, joined)
        return " ".join(joined.split())
    if "@user @user" in joined:
        return _MENTION_RUN.sub(references.MENTION_PLACEHOLDER, joined)
    return joined


def normalize_text(text: str) -> str:
    """Return the text that a reader of `text` sees, in lower case and in a plain spelling.

    The main text may be followed by segments that were taken out of it. A line feed starts one
    that the models score separately, and a tab one that only rules read.
    """
    joined = _join_cached_tokens(text)
    if joined is None:
        return normalize_without_cache(text)
    return _shorten_placeholder_runs(joined)


class _StepOffsetMap:
    """Maps spans through the edits of every step. It defines the result of `OffsetMap`."""

    def __init__(self, text: str) -> None:
        self._edited_texts: list[EditedText] = []
        for step in select_steps(text):
            if step.applies(text):
                edits = list(step.find_edits(text))
                if edits:
                    self._edited_texts.append(EditedText(text, edits))
                    text = self._edited_texts[-1].text

    def to_original(self, start: int, end: int) -> Span:
        for edited in reversed(self._edited_texts):
            start, end = edited.to_source(start, end)
        return start, end


class OffsetMap:
    """Maps spans of `normalize_text(text)` to `text`. Few posts need one, so it is separate.

    If the post is normalized token by token, a span within one token is mapped through that token
    alone, and the steps run only if they change it. Other spans need the steps on the whole post.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._step_maps: dict[str, _StepOffsetMap] = {}
        self._mention_edits: EditedText | None = None
        self._tokens: list[str] = []
        joined = _join_cached_tokens(text)
        if joined is None:
            return
        if _shorten_placeholder_runs(joined) != joined:
            if "link" in joined:
                return
            runs = _MENTION_RUN.finditer(joined)
            edits = [Edit(*run.span(), references.MENTION_PLACEHOLDER) for run in runs]
            self._mention_edits = EditedText(joined, edits)
        self._tokens = _split_tokens(text)
        self._normalized_tokens = [
            _look_up_token(token).replace(_WEIGHT_MARK, "") for token in self._tokens
        ]
        sizes = [len(token) + 1 if token else 0 for token in self._normalized_tokens]
        self._normalized_starts = list(accumulate(sizes, initial=0))

    def to_original(self, start: int, end: int) -> Span:
        """Return the span of the original text that produced the normalized `[start:end]`."""
        span = self._map_by_tokens(start, end) if self._tokens and start < end else None
        return span or self._map_by_steps(self._text, start, end)

    def _map_by_steps(self, text: str, start: int, end: int) -> Span:
        if text not in self._step_maps:
            self._step_maps[text] = _StepOffsetMap(text)
        return self._step_maps[text].to_original(start, end)

    def _map_by_tokens(self, start: int, end: int) -> Span | None:
        """Return the original span, or None if `start` or `end - 1` is between two tokens."""
        if self._mention_edits:
            start, end = self._mention_edits.to_source(start, end)
        first_index = bisect_right(self._normalized_starts, start) - 1
        last_index = bisect_right(self._normalized_starts, end - 1) - 1
        if last_index == len(self._tokens):
            return None
        start -= self._normalized_starts[first_index]
        end -= self._normalized_starts[last_index]
        first_size = len(self._normalized_tokens[first_index])
        if start == first_size or end > len(self._normalized_tokens[last_index]):
            return None
        if first_index == last_index:
            return self._map_within_token(first_index, start, end)
        first_span = self._map_within_token(first_index, start, first_size)
        return first_span[0], self._map_within_token(last_index, 0, end)[1]

    def _map_within_token(self, index: int, start: int, end: int) -> Span:
        token = self._tokens[index]
        # Only the final lower-casing changes the case of a token, except in `@USER`.
        is_plain = token.isascii() and "@" not in token
        if (token.lower() if is_plain else token) != self._normalized_tokens[index]:
            start, end = self._map_by_steps(token, start, end)
        token_start = index + sum(map(len, self._tokens[:index]))
        return token_start + start, token_start + end
