"""Keeps text in other languages apart from English, and out of English spelling correction."""

import re
from collections.abc import Iterator

from modsieve.text.deobfuscation import MAX_WORD_CHARS, WORD, deobfuscate_word
from modsieve.text.edits import (
    CONTEXT_LIMIT,
    SCORED_SEGMENT,
    Edit,
    Span,
    find_scored_segments,
    move_to_segment,
)
from modsieve.text.lexicon import load_lexicon

MIN_FOREIGN_WORDS = 2
FOREIGN_WORD_WEIGHT = CONTEXT_LIMIT // MIN_FOREIGN_WORDS

_OTHER_SCRIPT = (
    r"[\u0370-\u1fff\u2c00-\u2fff\u3040-\ud7ff\uf900-\uffef"
    r"\U00010000-\U0001efff\U00020000-\U0003ffff]"
)
_OTHER_SCRIPT_RUN = re.compile(
    rf"{_OTHER_SCRIPT}(?:[ 0-9.,!?:;'\"()-]{{0,8}}+{_OTHER_SCRIPT})*+[.,!?]?"
)
_MIN_OTHER_SCRIPT_CHARS = 4
_LATIN_WORD = re.compile(r"(?<![@A-Za-z0-9*$])[A-Za-z]++(?![0-9*$])")
_NEIGHBOR_CHARS = 40
_SENTENCE = re.compile(r"[^.!?\s][^.!?]*+[.!?]*+")
_STRETCHED_LETTER = re.compile(r"(.)\1\1")
_ENGLISH_SCORE = -1.5
_UNKNOWN_SCORE = 0.4
_CAPITALIZED_SCORE = 0.6  # in English text, such a word is usually a name
_MIN_SENTENCE_SCORE = 0.4
_MIN_RUN_SCORE = 2.9
_MAX_RUN_DROP = 1.4
_MAX_RUN_GAP_WORDS = 4


def _score_word(word: str) -> float:
    """Return the evidence that `word` is not English: 1 at most, and negative if it is."""
    lexicon = load_lexicon()
    lowered = word.lower()
    if lowered in lexicon.foreign_words:
        return 1.0 if word == lowered else _CAPITALIZED_SCORE
    if lowered in lexicon.sensitive_words and lowered not in lexicon.shared_words:
        return _ENGLISH_SCORE
    if lowered in lexicon.english_only_words and lowered in lexicon.common_words:
        return _ENGLISH_SCORE
    if lowered in lexicon.familiar_words or len(word) > MAX_WORD_CHARS:
        return 0.0
    if lowered not in lexicon.rank and deobfuscate_word(word).lower() != lowered:
        return 0.0
    return _UNKNOWN_SCORE


def weigh_foreign_words(text: str) -> int:
    """Return the context weight of the words in `text` that may be in another language."""
    if not text.isascii() and _OTHER_SCRIPT_RUN.search(text):
        return CONTEXT_LIMIT
    is_foreign = load_lexicon().foreign_words.__contains__
    return FOREIGN_WORD_WEIGHT * sum(map(is_foreign, _LATIN_WORD.findall(text)))


def _find_foreign_runs(words: list[re.Match[str]], scores: list[float]) -> Iterator[range]:
    """Yield the index ranges of the locally maximal runs with enough foreign words."""
    first = 0
    while first < len(words):
        if scores[first] <= 0:
            first += 1
            continue
        total = 0.0
        best_total = 0.0
        last = first
        for index in range(first, len(words)):
            total += scores[index]
            if total > best_total:
                best_total = total
                last = index
            if total <= max(0, best_total - _MAX_RUN_DROP) or index - last > _MAX_RUN_GAP_WORDS:
                break
        if (
            best_total >= _MIN_RUN_SCORE
            and scores[first : last + 1].count(1.0) >= MIN_FOREIGN_WORDS
        ):
            yield range(first, last + 1)
        first = last + 1


def _find_foreign_passages(text: str, start: int, end: int) -> tuple[list[Span], bool]:
    """Return the spans of a sentence's foreign passages, and whether the rest has English."""
    words = list(_LATIN_WORD.finditer(text, start, end))
    scores = [_score_word(word[0]) for word in words]
    english_count = scores.count(_ENGLISH_SCORE)
    foreign_count = scores.count(1.0)
    if foreign_count < MIN_FOREIGN_WORDS:
        return [], english_count > 0
    # One English-looking word in a foreign sentence is probably foreign too, as in "en retard".
    foreign_score = sum(score for score in scores if score > 0)
    if english_count <= 1 and len(words) > 2 and foreign_score >= _MIN_SENTENCE_SCORE * len(words):
        return [(start, end)], False
    spans = []
    for run in _find_foreign_runs(words, scores):
        is_last = run.stop == len(words)
        spans.append((words[run.start].start(), end if is_last else words[run[-1]].end()))
        english_count -= scores[run.start : run.stop].count(_ENGLISH_SCORE)
    return spans, english_count > 0


def move_foreign_text(text: str) -> Iterator[Edit]:
    """Yield the edits that move foreign passages out of each segment that also has English."""
    if weigh_foreign_words(text) < CONTEXT_LIMIT:
        return
    for start, end in find_scored_segments(text):
        spans: list[Span] = []
        has_english = False
        for sentence in _SENTENCE.finditer(text, start, end):
            sentence_spans, sentence_has_english = _find_foreign_passages(text, *sentence.span())
            spans += sentence_spans
            has_english |= sentence_has_english
        if not has_english:
            continue
        if not text.isascii():
            script_spans = [run.span() for run in _OTHER_SCRIPT_RUN.finditer(text, start, end)]
            if sum(span[1] - span[0] for span in script_spans) >= _MIN_OTHER_SCRIPT_CHARS:
                spans = _merge_spans(spans + script_spans)
        yield from move_to_segment(text, spans, SCORED_SEGMENT)


def _merge_spans(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def is_typo_correction(written: str, plain: str) -> bool:
    """Return whether `written`, which de-obfuscates to `plain`, could be a foreign word."""
    if plain.lower() == written.lower() or " " in plain:
        return False
    return written.isalpha() and not _STRETCHED_LETTER.search(written.lower())


def weigh_corrections(token: str) -> int:
    """Return the context weight of the typo corrections in `token`."""
    for word in WORD.findall(token):
        if is_typo_correction(word, deobfuscate_word(word)):
            return CONTEXT_LIMIT
    return 0


def deobfuscate_in_context(match: re.Match[str]) -> str:
    """Return the plain spelling of a `WORD` match, but correct no typo among foreign words."""
    written = match[0]
    plain = deobfuscate_word(written)
    if plain.lower() == written.lower():
        return written
    if is_typo_correction(written, plain):
        start = max(0, match.start() - _NEIGHBOR_CHARS)
        neighbors = _LATIN_WORD.findall(match.string, start, match.end() + _NEIGHBOR_CHARS)
        if sum(map(_score_word, neighbors)) >= 1:
            return written
    return plain
