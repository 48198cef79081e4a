"""Restores obfuscated spellings: h4te, f*ck, idiiiot, idoit, youidiot, i d i o t.

Only words that are missing from the lexicon change, and only into words that it has.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, islice, product

from modsieve.text.edits import Edit
from modsieve.text.lexicon import VIOLENT_WORDS, collapse_repeats, load_lexicon

MAX_WORD_CHARS = 48
LEET_SUBSTITUTIONS = {
    "0": "o", "1": "il", "3": "e", "4": "a", "5": "s", "7": "t", "8": "b", "9": "g", "6": "g",
    "@": "a", "$": "s", "!": "il", "|": "il",
}  # fmt: skip
WORD = re.compile(
    rf"(?<![\w*$@])[A-Za-z0-9$@](?:[A-Za-z0-9*$@]|[!|]{{1,8}}+(?=[a-z])){{2,{MAX_WORD_CHARS}}}+"
)
SPACED_LETTERS = re.compile(
    r"(?<![\w'])[A-Za-z0-9]([ ._/*\n-])[A-Za-z0-9](?:\1[A-Za-z0-9](?![A-Za-z0-9']))++"
)
_SHORT_WORD_WITH_DIGIT = re.compile(r"\b(?=[A-Za-z]*+[0-9])[A-Za-z0-9]{1,6}\b")

_MAX_LEET_CANDIDATES = 64
_WORD_WITH_DIGIT = re.compile(rf"\b(?=[A-Za-z]*+[0-9])[A-Za-z0-9]{{3,{MAX_WORD_CHARS}}}+\b")
_STRETCHED_LETTER = re.compile(r"([a-z])\1\1+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?=[A-Z][a-z])(?:(?<=[a-z])|(?<=[A-Z])(?=..[a-z]))")
_QUANTITY = re.compile(r"\$?\d+(?:[a-z]|st|nd|rd|th|[ap]m)?|[a-z]{1,3}\d+|[a-z]+\d{2,}|[a-z]{5,}\d")


def _list_spellings(word: str) -> list[str]:
    """List `word` with its digits and signs as letters, and stretched letters as two or one."""
    spellings = [word]
    if not word.isalpha():
        choices = product(*[LEET_SUBSTITUTIONS.get(character, character) for character in word])
        spellings = list(map("".join, islice(choices, _MAX_LEET_CANDIDATES)))
    if not _STRETCHED_LETTER.search(" ".join(spellings)):
        return spellings
    doubled = _STRETCHED_LETTER.sub(lambda match: match[0][:2], " ".join(spellings)).split(" ")
    single = _STRETCHED_LETTER.sub(lambda match: match[1], " ".join(spellings)).split(" ")
    return doubled + single


def _select_lexicon_word(spellings: list[str]) -> str | None:
    """Return the spelling that the lexicon has, preferring offensive and then frequent words."""
    lexicon = load_lexicon()
    words = [word for word in spellings if word in lexicon.rank and len(word) > 1]
    if not words:
        return None
    return min(words, key=lambda word: (word not in lexicon.offensive_words, lexicon.rank[word]))


def expand_masked_word(word: str) -> str | None:
    """Return the sensitive word that `word` spells with `*` for some letters."""
    if word[0] == "*" or len(word) > MAX_WORD_CHARS:
        return None
    visible = [(index, letter) for index, letter in enumerate(word) if letter != "*"]
    candidates = load_lexicon().offensive_words_by_length.get(len(word), [])
    if len(visible) == len(word) - 1 and word[-1] != "*":
        candidates = candidates + [
            violent for violent in VIOLENT_WORDS if len(violent) == len(word)
        ]
    for index, letter in visible:
        candidates = [candidate for candidate in candidates if candidate[index] == letter]
    return candidates[0] if candidates else None


def _count_repeats(word: str) -> list[int]:
    return [len(list(run)) for _, run in groupby(word)]


def _shorten_repeats(word: str) -> str | None:
    """Return the familiar word that `word` spells with letters repeated unevenly: kiiiillll.

    A single extra letter is an ordinary typo, so it is removed only from a sensitive word.
    """
    skeleton = collapse_repeats(word)
    if skeleton == word:
        return None
    lexicon = load_lexicon()
    for candidate in lexicon.words_by_skeleton.get(skeleton, ()):
        counts = zip(_count_repeats(word), _count_repeats(candidate), strict=True)
        surpluses = [actual - expected for actual, expected in counts]
        if min(surpluses) < 0 or len(candidate) < 2:
            continue
        if sum(surpluses) > 1 or (candidate in lexicon.sensitive_words and len(candidate) > 3):
            return candidate
    return None


def _split_compound(word: str, *, is_name: bool) -> str | None:
    """Return `word` as separate common words, if one of them is sensitive."""
    lexicon = load_lexicon()
    if not lexicon.is_sensitive_compound(word):
        return None
    words = lexicon.segment_words(word)
    allowed_words = lexicon.phrase_words if len(words) >= 5 else lexicon.common_words
    if not allowed_words.issuperset(words) or lexicon.sensitive_words.isdisjoint(words):
        return None
    min_word_count = 3 if is_name or lexicon.offensive_words.isdisjoint(words) else 2
    return " ".join(words) if len(words) >= min_word_count else None


def decode_digits(written: str) -> str:
    """Return the common word that `written` spells with digits for letters, or `written`."""
    common_words = load_lexicon().common_words
    for spelling in _list_spellings(written.lower()):
        if spelling in common_words:
            return spelling
    return written


def _restore_letters(word: str, *, is_name: bool) -> str | None:
    """Undo a typo, a missing space or repeated letters in lower-case `word`."""
    if is_name:  # Harshit and Cockburn are not obfuscated
        return _split_compound(word, is_name=True)
    return (
        load_lexicon().correct_typo(word)
        or _split_compound(word, is_name=False)
        or _shorten_repeats(word)
    )


@lru_cache(maxsize=1 << 12)
def deobfuscate_word(written: str) -> str:
    """Return the plain spelling of one word, or `written` if it is not obfuscated."""
    word = written.lower()
    lexicon = load_lexicon()
    if word in lexicon.rank or not 0 < len(word) <= MAX_WORD_CHARS:
        return written
    is_alphabetic = word.isalpha()
    if is_alphabetic and not lexicon.may_be_obfuscated(word):
        return word
    if word[0] == "@":
        return written
    if _QUANTITY.fullmatch(word):
        is_mostly_letters = 2 * sum(map(str.isalpha, word)) > len(word)  # hat3, but not A55
        return decode_digits(written) if is_mostly_letters else written
    if "*" in word:
        return expand_masked_word(word) or written
    spellings = _list_spellings(word)
    plain = _select_lexicon_word(spellings)
    if plain is None:
        plain = _restore_letters(spellings[0], is_name=written.istitle())
    if plain is None and is_alphabetic:
        is_stretched = len(spellings) > 1
        return (is_stretched and _shorten_repeats(word)) or spellings[0]
    if plain is None or (
        not is_alphabetic and plain not in spellings and len(plain) < 4
    ):  # 55mm is not "sm"
        return written
    return plain


def count_leet_words(text: str) -> int:
    """Count the words of `text` that have digits for letters."""
    return sum(deobfuscate_word(word).isalpha() for word in _WORD_WITH_DIGIT.findall(text))


def decode_short_leet_words(text: str) -> Iterator[Edit]:
    """Yield the edits that read `15` and `4` as words, if several words have digits for letters."""
    if count_leet_words(text) < 2:
        return
    for match in _SHORT_WORD_WITH_DIGIT.finditer(text):
        word = decode_digits(match[0])
        if word != match[0]:
            yield Edit(*match.span(), word)


def join_spaced_letters(match: re.Match[str]) -> str:
    """Return the words that a `SPACED_LETTERS` match spells."""
    letters = match[0][::2]
    if sum(map(str.isalpha, letters)) * 2 <= len(letters):
        return match[0]  # a date, a version or a count
    lexicon = load_lexicon()
    if len(letters) <= MAX_WORD_CHARS:
        word = deobfuscate_word(letters).lower()
        if word in lexicon.rank:
            return word
    if len(letters) <= 3:
        return match[0]
    return " ".join(lexicon.segment_words(letters.lower()))


def split_identifier(identifier: str) -> str:
    """Return `BuildTheWall` or `build_the_wall` as words, unless it is one word in mixed case."""
    if identifier.lower() in load_lexicon().rank:
        return identifier
    if not identifier.islower():
        identifier = _CAMEL_CASE_BOUNDARY.sub(" ", identifier)
    return identifier.replace("_", " ")
