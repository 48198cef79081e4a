"""Apply every restoration method to a batch, and map restored offsets back."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from modsieve.rules.deobfuscation.mentions import MentionFinder
from modsieve.rules.deobfuscation.post_text import MAX_WORD_CHARS, PostText, Replacement
from modsieve.rules.deobfuscation.skeletons import SkeletonFinder
from modsieve.rules.deobfuscation.starred_words import StarredWordFinder
from modsieve.rules.phrases import Phrase
from modsieve.text.edits import Span
from modsieve.text.lexicon import load_lexicon

_RULE_WORD = re.compile(rf"\b[a-z]{{3,{MAX_WORD_CHARS}}}\b")


class RestoredText:
    """A normalized text with rule words restored, and the map back to its offsets."""

    def __init__(self, normalized_text: str, replacements: Iterable[Replacement]) -> None:
        pieces = []
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._source_spans: list[Span] = []
        source_offset = 0
        length = 0
        # Of overlapping replacements, the leftmost and then the longest is applied.
        for start, end, text in sorted(replacements, key=lambda item: (item.start, -item.end)):
            if start < source_offset:
                continue
            pieces += [normalized_text[source_offset:start], text]
            length += start - source_offset
            self._starts.append(length)
            length += len(text)
            self._ends.append(length)
            self._source_spans.append((start, end))
            source_offset = end
        self.text = "".join(pieces) + normalized_text[source_offset:]

    def to_normalized(self, span: Span) -> Span:
        """Map a span of `text` to the normalized text. Replaced words map as a whole."""
        start, end = span
        index = bisect_right(self._starts, start) - 1
        if index >= 0:
            if start < self._ends[index]:
                start = self._source_spans[index][0]
            else:
                start += self._source_spans[index][1] - self._ends[index]
        index = bisect_left(self._starts, end) - 1
        if index >= 0:
            end = self._source_spans[index][1] + max(0, end - self._ends[index])
        return start, end


class WordRestorer:
    """Restores the words of `phrases` that have three or more letters, all of them ASCII."""

    def __init__(self, phrases: Collection[Phrase]) -> None:
        ranks = load_lexicon().rank
        unique_words = {word for phrase in phrases for word in _RULE_WORD.findall(phrase.text)}
        # An ambiguous spelling is restored to the rarest word, which is the likeliest to be hidden.
        words = sorted(unique_words, key=lambda word: (-ranks.get(word, len(ranks)), word))
        open_endings = {
            phrase.text.rpartition(" ")[2] for phrase in phrases if not phrase.needs_end_boundary
        }
        prefixes = [word for word in words if word in open_endings]
        self._finders = (
            SkeletonFinder(words),
            StarredWordFinder(words, prefixes),
            MentionFinder(words, prefixes),
        )

    def restore_batch(
        self, texts: Sequence[str], original_texts: Sequence[str]
    ) -> dict[int, RestoredText]:
        """Restore rule words in a batch.

        Args:
            texts: Normalized texts.
            original_texts: The same texts before normalization. They distinguish spaced letters
                from ordinary words, and contain mentions and runs of stars in full.

        Returns:
            Restored texts by index, only for the texts that contain an obfuscated rule word.
        """
        finders_by_index = defaultdict(list)
        for finder in self._finders:
            for index in finder.select_candidates(texts, original_texts):
                finders_by_index[index].append(finder)

        restored_texts = {}
        for index, finders in finders_by_index.items():
            post = PostText(texts[index], original_texts[index])
            replacements = [item for finder in finders for item in finder.find_replacements(post)]
            if replacements:
                restored_texts[index] = RestoredText(post.normalized, replacements)
        return restored_texts
