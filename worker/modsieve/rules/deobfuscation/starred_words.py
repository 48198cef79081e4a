"""Find words in which `*` replaces letters other than the first."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from modsieve.rules.deobfuscation.post_text import (
    MAX_WORD_CHARS,
    PostText,
    Replacement,
    fold_leetspeak,
)
from modsieve.text.lexicon import load_lexicon

_MIN_UNSTARRED_CHARS = 2
_STARRED_TOKEN = re.compile(r"(?<![\w@$])[a-z0-9@$]++\*[a-z0-9@$*]*+")


class StarredWordFinder:
    """Finds starred spellings of `words`, and of longer words that start with `prefixes`.

    If a spelling fits several words, the earliest is chosen.
    """

    def __init__(self, words: Iterable[str], prefixes: Iterable[str]) -> None:
        self._word_table = _WordTable(words)
        self._prefix_table = _WordTable(prefixes)

    def select_candidates(self, texts: Sequence[str], original_texts: Sequence[str]) -> set[int]:
        """Return the indexes of the texts that contain a star."""
        return {index for index, text in enumerate(texts) if "*" in text}

    def find_replacements(self, post: PostText) -> Iterator[Replacement]:
        """Yield a replacement for every starred token of `post` that fits a word."""
        has_collapsed_stars = "***" in post.original  # The normalizer shortens such a run to one.
        for match in _STARRED_TOKEN.finditer(post.normalized):
            token = match[0]
            if has_collapsed_stars:
                token = _read_source_token(post, match.start()) or token
            stem = token.rstrip("*")
            is_emphasis = post.normalized.endswith("*", 0, match.start())
            if stem in load_lexicon().rank and (is_emphasis or token == f"{stem}*"):
                continue  # The stars are emphasis or a footnote mark after a whole word.
            restored = self._restore_token(token)
            if restored:
                yield Replacement(match.start(), match.end(), restored)

    def _restore_token(self, token: str) -> str | None:
        if len(token) > MAX_WORD_CHARS:
            return None
        stem = token.rstrip("*")
        word = self._word_table.find_word(token) or self._word_table.find_word(stem)
        if word:
            return word
        for length in range(len(stem) - 1, stem.rfind("*"), -1):
            prefix = self._prefix_table.find_word(stem[:length])
            if prefix:
                return prefix + stem[length:]
        return None


class _WordTable:
    """Words as byte matrices, by first letter and length."""

    def __init__(self, words: Iterable[str]) -> None:
        self._words: dict[tuple[bytes, int], list[str]] = defaultdict(list)
        for word in words:
            self._words[fold_leetspeak(word[0]), len(word)].append(word)
        self._codes = {
            key: _to_codes("".join(group)).reshape(len(group), -1)
            for key, group in self._words.items()
        }

    def find_word(self, token: str) -> str | None:
        """Return the first word that `token` spells with at least one star."""
        if "*" not in token or len(token) - token.count("*") < _MIN_UNSTARRED_CHARS:
            return None
        key = (fold_leetspeak(token[0]), len(token))
        if key not in self._codes:
            return None
        codes = _to_codes(token)
        is_match = ((self._codes[key] == codes) | (codes == ord("*"))).all(axis=1)
        if not is_match.any():
            return None
        return self._words[key][int(is_match.argmax())]


def _to_codes(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(fold_leetspeak(text), np.uint8)


def _read_source_token(post: PostText, start: int) -> str | None:
    """Return the original spelling of the starred token at normalized offset `start`."""
    source_start, _ = post.offset_map.to_original(start, start + 1)
    source = post.original[source_start : source_start + MAX_WORD_CHARS + 1]
    match = _STARRED_TOKEN.match(source.lower())
    return match[0] if match else None
