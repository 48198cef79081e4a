"""Folds styled, accented and look-alike characters to ASCII."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache

from anyascii import anyascii

from modsieve.text.deobfuscation import MAX_WORD_CHARS, decode_digits
from modsieve.text.edits import Edit
from modsieve.text.lexicon import load_lexicon

_NON_ASCII_WORD = re.compile(r"(?<![A-Za-z])[A-Za-z]*+[^\x00-\x7f][A-Za-z\x80-\U0010ffff]*+")
WORDS_WITH_BLANKS = re.compile(
    r"(?<![A-Za-z])(?:[A-Za-z]*+[\u115f\u1160\u3164\uffa0\u2800]++)++[A-Za-z]*+"
)

# Cyrillic, Greek and Armenian letters that pass for Latin ones, by shape and not by sound.
_LOOK_ALIKES = str.maketrans(
    "аЬсԁеҺһіјкӏмпоргԛѕтцѵԝшхувнёїАВСЕНІЈКМОРԚЅТԜХУҮαβϲεηιϳκμνορτυωχγΑΒΕΖΗΙΚΜΝΟΡΤΥΧօոսհց",
    "abcdeHhijklmnoprqstuvwwxybheiABCEHIJKMOPQSTWXYYabcenijkuvoptuwxyABEZHIKMNOPTYXonuhg",
)
_LOOK_ALIKE_LETTERS = frozenset(map(chr, _LOOK_ALIKES))
_LATIN_SHAPES = {"ɑ": "a", "ɡ": "g", "ı": "i", "ɩ": "i"}
# Shapes that text generators use and that Unicode's confusables data lacks. "1" is i or l.
_DECORATIVE_LETTERS = {
    "a": "卂丹ﾑム闩ДдΛλค๔Ꮧǟ", "b": "乃日⻏ЪъБ๒Ᏸ", "c": "匚亡ᄃ⼕ςƈ",
    "d": "ᗪ刀句ᗞԃ∂ժᎴɖ", "e": "乇ヨ巳ЄєЭэΣξҽᏋɛ", "f": "千下ｷϝҒғŦᎦ",
    "g": "Ꮆ呂ムɠﻮ", "h": "卄廾んԋђНᏂɦ", "1": "丨工ﾉノ讠เӀɨ",
    "j": "ﾌフ勹ʝן", "k": "Ҝ片ズ长ҡӄᏦƙ", "l": "ㄥ乚ﾚレ㇄ʅℓᏝ",
    "m": "爪冊ﾶ๓ɱᎷʍ", "n": "几冂れ刀ИиЙПภɳռᏁ", "o": "ㄖ回口のロФфσΘθ๏ᎧӨ",
    "p": "卩尸ｱアקᎮք", "q": "Ɋ甲ゐϙ", "r": "尺ЯяГɾʀᏒ",
    "s": "丂己丂ʂรֆᏕ", "t": "ㄒ卞ｲイ七丅ƚՇᏖȶ", "u": "ㄩ凵ひ廿ЦยʊᏬ",
    "v": "ᐯ∨√ʋשᏉ", "w": "山ШЩщฬɯᏇա", "x": "乂メﾒЖжאӼ",
    "y": "ㄚ丫ﾘリЧчყץᎩʏ", "z": "乙Ⱬȥչፚ",
}  # fmt: skip
_MIN_DECORATIVE_WORD_CHARS = 3
_MIN_DECORATIVE_FRACTION = 0.25
_MAX_FOLDED_CHARS = 4
_HAS_SHAPE = re.compile(r"[^\x00-\u017f\u2000-\u206f\ufe0f]").search
_LETTERS = re.compile(r"[A-Za-z]+")


@lru_cache(maxsize=1 << 14)
def _fold_character(character: str) -> str:
    category = unicodedata.category(character)
    if category in ("Cf", "Cs", "Co", "Me"):
        return ""
    if category[0] == "Z" or category == "Cc":
        return " "
    name = unicodedata.name(character, "")
    if category == "Mn":  # vowel signs of other scripts are spelling, not decoration
        return "" if name.startswith(("COMBINING", "VARIATION")) else character
    plain = unicodedata.normalize("NFKC", character)
    if plain.isascii():
        return plain[:_MAX_FOLDED_CHARS]
    if "LATIN" in name or name.startswith("MODIFIER LETTER") or category[0] == "P":
        return _LATIN_SHAPES.get(character) or anyascii(character)[:_MAX_FOLDED_CHARS]
    return character


@cache
def _load_shape_table() -> dict[int, str]:
    """Return a `str.translate` table from look-alike characters to lower-case ASCII letters."""
    from confusable_homoglyphs.confusables import confusables_data  # slow to load, rarely needed

    table = {}
    for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz":
        for homoglyph in confusables_data.get(letter, ()):
            character = homoglyph["c"].strip("\u200e")
            if len(character) == 1 and not character.isascii():
                table[ord(character)] = "1" if letter in "Il" else letter.lower()
    table.update({code: chr(letter).lower() for code, letter in _LOOK_ALIKES.items()})
    for letter, characters in reversed(_DECORATIVE_LETTERS.items()):
        table.update(dict.fromkeys(map(ord, characters), letter))
    return table


def _read_shapes(word: str) -> str | None:
    """Return the ASCII letters that the characters of `word` look like, if they all do."""
    if len(word) > MAX_WORD_CHARS:
        return None
    shapes = "".join(map(_fold_character, word.translate(_load_shape_table()))).lower()
    if not shapes.isascii() or not shapes.isalnum():
        return None
    return decode_digits(shapes).replace("1", "i")


def _decode_decorative_word(word: str) -> str | None:
    """Return the English word that the shapes of the characters of `word` spell."""
    if not _MIN_DECORATIVE_WORD_CHARS <= len(word) <= MAX_WORD_CHARS or not _HAS_SHAPE(word):
        return None
    letters = _read_shapes(word)
    return letters if letters in load_lexicon().familiar_words else None


def _fold_word(word: str) -> str:
    """Return `word` with ASCII for styled or look-alike letters. Other scripts stay as they are."""
    plain = "".join(map(_fold_character, word))
    if plain.isascii():
        return plain
    letters = list(filter(str.isalpha, plain))
    if any(map(str.isascii, letters)) or _LOOK_ALIKE_LETTERS.issuperset(letters):
        return plain.translate(_LOOK_ALIKES)
    return plain


def fold_words(text: str) -> Iterator[Edit]:
    """Yield the edits that fold each word with characters outside ASCII.

    A word in another script is read by its shapes if they spell an English word, or if many other
    words of `text` are written that way.
    """
    ranks = load_lexicon().rank
    words = []
    decorative_count = 0
    for match in _NON_ASCII_WORD.finditer(text):
        plain = _fold_word(match[0])
        decoded = None if plain.lower() in ranks else _decode_decorative_word(match[0])
        if decoded:
            plain = decoded
            decorative_count += 1
        words.append((match, plain))
    is_decorative_text = decorative_count >= max(2, _MIN_DECORATIVE_FRACTION * len(words))
    for match, plain in words:
        if is_decorative_text and not plain.isascii():
            yield Edit(*match.span(), _read_shapes(match[0]) or plain)
        elif plain != match[0]:
            yield Edit(*match.span(), plain)


def replace_blanks(match: re.Match[str]) -> str:
    """Return a `WORDS_WITH_BLANKS` match with spaces, or as one word if the blanks split one."""
    parts = _LETTERS.findall(match[0].lower())
    lexicon = load_lexicon()
    if "".join(parts) in lexicon.rank and len(parts) > 1 and not lexicon.common_words >= {*parts}:
        return "".join(parts)
    return "".join([letter if letter.isascii() else " " for letter in match[0]])
