"""Decodes character references, escape sequences and UTF-8 that was read as Windows-1252."""

import html
import re

ENTITY = re.compile(r"&(?:amp;)?(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z]{2,8});", re.ASCII)
UNICODE_ESCAPES = re.compile(
    r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}"
)

_WINDOWS_1252 = bytes(range(0x80, 0xA0)).decode("cp1252", "ignore")
_TO_LATIN_1 = {ord(character): character.encode("cp1252")[0] for character in _WINDOWS_1252}
_CONTINUATION = rf"[\x80-\xbf{_WINDOWS_1252}]"
MOJIBAKE = re.compile(rf"[ÂÃ][\x80-\xbf]|[âï]{_CONTINUATION}{{2}}|ð{_CONTINUATION}{{3}}")


def decode_entity(match: re.Match[str]) -> str:
    """Return the character of an `ENTITY` match, which may be escaped twice."""
    return html.unescape(html.unescape(match[0]))


def decode_unicode_escape(match: re.Match[str]) -> str:
    """Return the character of a `UNICODE_ESCAPES` match, or nothing for a lone surrogate."""
    return bytes.fromhex(match[0].replace("\\u", "")).decode("utf-16-be", "ignore")


def decode_mojibake(match: re.Match[str]) -> str:
    """Return the character whose UTF-8 bytes a `MOJIBAKE` match shows."""
    return match[0].translate(_TO_LATIN_1).encode("latin-1").decode("utf-8", "ignore") or match[0]
