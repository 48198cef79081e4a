"""Replaces links and mentions by placeholders, and keeps the statements that they spell."""

import re
from collections.abc import Iterator

from modsieve.text.edits import CONTEXT_LIMIT, Edit
from modsieve.text.lexicon import load_lexicon
from modsieve.text.phrases import append_phrase

MENTION_PLACEHOLDER = "@user"
LINK_PLACEHOLDER = "link"
PLACEHOLDER_RUN = re.compile(r"(?<![\w@])(?:@user|link)(?: (?:@user|link)\b)++", re.IGNORECASE)

_LINK = re.compile(r"\b(?:https?://|www\.)[!-~]+")
_SHORTENED_LINK = re.compile(r"https?://t\.co/\w{1,12}")
_HANDLE = r"@(\w++(?:[@:][\w-]{1,63}+(?:\.[\w-]{1,63}+){1,4}|(?:\.[\w-]{1,63})?\.bsky\.social)?)"
_MENTION = re.compile(rf"(?:{_HANDLE}|<user>):?")
_STANDALONE_HANDLE = re.compile(rf"(?<![\w@]){_HANDLE}")
_MENTION_RUN = re.compile(rf"(?:\bRT )?(?<![\w@])(?:{_MENTION.pattern}(?: +(?=@\w|<user>))?)++")
_REPEATED_MENTION = re.compile(r"@user (?=@user)")
_MAX_PLACEHOLDER_RUN = 2
_MAX_WORD_HANDLE_RANK = 600


def replace_links(text: str) -> Iterator[Edit]:
    """Yield the edits that replace each link by `LINK_PLACEHOLDER`."""
    for match in _LINK.finditer(text):
        yield Edit(*match.span(), LINK_PLACEHOLDER)
        if not _SHORTENED_LINK.fullmatch(match[0]):
            yield from append_phrase(text, *match.span())


def _is_in_lexicon(handle: str | None) -> bool:
    word = (handle or "user").lower()
    return word != "user" and word in load_lexicon().rank


def _is_word_handle(handle: str) -> bool:
    """Return whether `handle` is more likely a word of the sentence than an account name."""
    word = handle.lower()
    if len(word) < 3 or word == "user":
        return False
    lexicon = load_lexicon()
    is_frequent = lexicon.rank.get(word, _MAX_WORD_HANDLE_RANK) < _MAX_WORD_HANDLE_RANK
    return is_frequent or word in lexicon.sensitive_words


def weigh_mentions(token: str) -> int:
    """Return the context weight of a token with mentions."""
    has_word = any(map(_is_word_handle, _STANDALONE_HANDLE.findall(token)))
    return CONTEXT_LIMIT if has_word else 0


def replace_mentions(text: str) -> Iterator[Edit]:
    """Yield the edits that replace each run of mentions by `MENTION_PLACEHOLDER`.

    In a text such as `@I @will @find @you`, the handles that are words stay as words.
    """
    has_word_handle = weigh_mentions(text) > 0
    for run in _MENTION_RUN.finditer(text):
        mentions = list(_MENTION.finditer(text, *run.span()))
        is_sentence = has_word_handle and any(_is_in_lexicon(mention[1]) for mention in mentions)
        if not is_sentence and run[0] != MENTION_PLACEHOLDER:
            yield Edit(*run.span(), MENTION_PLACEHOLDER)
        for mention in mentions:
            handle = mention[1] or "user"
            if is_sentence and _is_in_lexicon(handle):
                yield Edit(mention.start(), mention.start() + 1, " ")
                continue
            if is_sentence:
                yield Edit(*mention.span(), MENTION_PLACEHOLDER)
            if handle != "user":
                yield from append_phrase(text, *mention.span(1))


def shorten_placeholder_run(match: re.Match[str]) -> str:
    """Return a `PLACEHOLDER_RUN` match with adjacent mentions merged, or nothing if it is long."""
    run = _REPEATED_MENTION.sub("", match[0].lower())
    return run if run.count(" ") < _MAX_PLACEHOLDER_RUN else ""
