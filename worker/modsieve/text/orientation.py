"""Restores text that is stored backward or written upside down."""

import re
from collections.abc import Iterator

from modsieve.text.edits import Edit
from modsieve.text.lexicon import load_lexicon

RIGHT_TO_LEFT_OVERRIDE = re.compile("\u202e([^\u202c\u202d\u202e\n\x1e]*+)")
HAS_TURNED_LETTER = re.compile("[ɐɔǝɟƃɥᴉɾʞɯɹʇʌʍʎ∀ƆƎℲפ⅁ſ˥⅂Ԁᴚ┴⊥∩⅄ꓭꓷꓘꓤꓕꓵ]").search

_TURNED_CHARACTERS = "ɐqɔpǝɟƃɓɥᴉıɾʞlןʃɯuodbɹsʇnʌʍxʎz∀ꓭƆꓷᗡƎℲפ⅁HIſꓘ˥⅂WNOԀꓤᴚS┴⊥ꓕ∩ꓵΛMX⅄Z˙',¡¿"
_TURN_UPRIGHT = str.maketrans(
    _TURNED_CHARACTERS, "abcdefgghiijklllmnopqrstuvwxyzabcddefgghijkllmnoprrstttuuvwxyz.,'!?"
)
_TURNED_TOKEN = rf"[{_TURNED_CHARACTERS}!-@…‘’“”]++(?!\S)"
_TURNED_RUN = re.compile(rf"(?<!\S){_TURNED_TOKEN}(?: {_TURNED_TOKEN})*+")
_TOKEN = re.compile(r"\S+")
_WORD = re.compile(r"[a-z]{2,}")


def _count_english_letters(text: str) -> int:
    lexicon = load_lexicon()
    return sum(
        len(word)
        for word in _WORD.findall(text.lower())
        if word in lexicon.common_words or (len(word) > 3 and word in lexicon.rank)
    )


def reverse_override(match: re.Match[str]) -> str:
    """Return a `RIGHT_TO_LEFT_OVERRIDE` match as displayed, unless it is English as stored."""
    return max(match[1][::-1], match[1], key=_count_english_letters)


def _is_upright(token: str) -> bool:
    turned = token.translate(_TURN_UPRIGHT)[::-1]
    return token.isascii() and _count_english_letters(token) > _count_english_letters(turned)


def find_turned_text(text: str) -> Iterator[Edit]:
    """Yield an edit for each run of upside-down words that is English when turned upright."""
    for run in _TURNED_RUN.finditer(text):
        if not HAS_TURNED_LETTER(run[0]):
            continue
        tokens = _TOKEN.finditer(text, *run.span())
        turned_tokens = [token for token in tokens if not _is_upright(token[0])]
        start = turned_tokens[0].start()
        end = turned_tokens[-1].end()
        turned = text[start:end].translate(_TURN_UPRIGHT)
        upright = max(turned[::-1], turned, key=_count_english_letters)
        if 3 * _count_english_letters(upright) > end - start:
            yield Edit(start, end, upright)
