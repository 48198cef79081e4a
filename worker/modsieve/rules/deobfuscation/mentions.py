"""Find words whose first letter `a` is written as `@`. The normalizer reads them as mentions."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from modsieve.rules.deobfuscation.post_text import (
    MAX_WORD_CHARS,
    SYMBOLS_BY_LETTER,
    PostText,
    Replacement,
    fold_leetspeak,
)

_NORMALIZED_TOKEN = re.compile(r"[\w@$]+")


class MentionFinder:
    """Finds `@` spellings of `words`, and of longer words that start with `prefixes`."""

    def __init__(self, words: Collection[str], prefixes: Collection[str]) -> None:
        self._words = {fold_leetspeak(word): word for word in words if word[0] == "a"}
        self._prefixes = {fold_leetspeak(word): word for word in prefixes if word[0] == "a"}
        # The regex tests the two letters after `@`, so nearly all real mentions fail inside it.
        heads = sorted({word[1:3] for word in self._words.values()})
        alternatives = "|".join("".join(map(_format_letter_class, head)) for head in heads)
        self._mention = re.compile(
            rf"@(?<![\w@]@)(?i:{alternatives})[\w@$]{{0,{MAX_WORD_CHARS}}}+", re.ASCII
        )

    def select_candidates(self, texts: Sequence[str], original_texts: Sequence[str]) -> set[int]:
        """Return the indexes of the original texts with a mention that starts like a word."""
        if not self._words:
            return set()
        return {
            index
            for index, text in enumerate(original_texts)
            if "@" in text and self._mention.search(text)
        }

    def find_replacements(self, post: PostText) -> Iterator[Replacement]:
        """Yield a replacement of the normalized tokens of every mention that spells a word."""
        starts = []
        ends = []
        words = []
        for mention in self._mention.finditer(post.original):
            word = self._restore_mention(mention[0].lower())
            if word:
                starts.append(mention.start())
                ends.append(mention.end())
                words.append(word)
        if not words:
            return

        def find_mention_index(token: re.Match[str]) -> int | None:
            source_start, source_end = post.offset_map.to_original(*token.span())
            index = bisect_left(starts, source_end) - 1
            return index if index >= 0 and source_start < ends[index] else None

        tokens = _NORMALIZED_TOKEN.finditer(post.normalized)
        for index, group in groupby(tokens, find_mention_index):
            if index is not None:
                mention_tokens = list(group)
                yield Replacement(mention_tokens[0].start(), mention_tokens[-1].end(), words[index])

    def _restore_mention(self, mention: str) -> str | None:
        folded = fold_leetspeak(mention)
        if folded in self._words:
            return self._words[folded]
        for length in range(len(folded) - 1, 0, -1):
            if folded[:length] in self._prefixes:
                return self._prefixes[folded[:length]] + mention[length:]
        return None


def _format_letter_class(letter: str) -> str:
    return f"[{letter}{SYMBOLS_BY_LETTER.get(letter, '')}]"
