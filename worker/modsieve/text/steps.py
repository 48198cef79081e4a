"""The normalization steps, in the order in which they run."""

import re

from modsieve.text import (
    chat_markup,
    confusables,
    deobfuscation,
    emojis,
    escapes,
    foreign_text,
    html_markup,
    markdown,
    orientation,
    padding,
    phrases,
    references,
)
from modsieve.text.edits import (
    CONTEXT_LIMIT,
    SCORED_SEGMENT,
    UNSCORED_SEGMENT,
    ParserStep,
    RegexStep,
    Step,
    require_context,
)

_HAS_DIGIT = re.compile(r"[0-9]").search
_HAS_TAG = re.compile(r"<[A-Za-z/!?@#:]|>>[0-9]").search
_HAS_CONTROL_SEQUENCE = re.compile(r"[\x03\x04\x1b\\§&{|~`<>]").search
_HAS_REPEATED_SYMBOL = re.compile(r"[!?.,*~=_-]{3}").search
_WHITESPACE = re.compile(r"\s{2,}|[^\S ]")


def _is_not_ascii(text: str) -> bool:
    return not text.isascii()


def _is_not_printable(text: str) -> bool:
    return not text.isprintable()


def _has_irregular_whitespace(text: str) -> bool:
    return "  " in text or not text.isprintable()


def _weigh_leet_words(token: str) -> int:
    return CONTEXT_LIMIT if deobfuscation.count_leet_words(token) else 0


def _collapse_whitespace(match: re.Match[str]) -> str:
    """Return one space, or keep the last segment separator: any before it start empty segments."""
    separators = [character for character in match[0] if character in "\x1e\x1f"]
    if not separators:
        return " "
    return "" if match.end() == len(match.string) else separators[-1]


def _write_separator(match: re.Match[str]) -> str:
    return "\n" if SCORED_SEGMENT in match[0] else "\t"


_DECODING_STEPS: tuple[Step, ...] = (
    RegexStep(_is_not_ascii, escapes.MOJIBAKE, escapes.decode_mojibake),
    RegexStep(lambda text: "&" in text, escapes.ENTITY, escapes.decode_entity),
    RegexStep(lambda text: "\\u" in text, escapes.UNICODE_ESCAPES, escapes.decode_unicode_escape),
    RegexStep(_HAS_CONTROL_SEQUENCE, chat_markup.CONTROL_SEQUENCE, ""),
    # This also removes any segment separators that the post itself contains.
    RegexStep(_is_not_printable, re.compile(r"[\x00-\x08\x0e-\x1f\x7f]+"), ""),
)
_MARKUP_STEPS: tuple[Step, ...] = (
    ParserStep(_HAS_TAG, chat_markup.replace_chat_tokens, require_context),
    ParserStep(_HAS_TAG, html_markup.remove_tags, require_context),
    ParserStep(chat_markup.HAS_BBCODE, chat_markup.remove_bbcode, require_context),
    ParserStep(lambda text: "](" in text, markdown.remove_links, require_context),
)
_CHARACTER_STEPS: tuple[Step, ...] = (
    RegexStep(
        lambda text: "\u202e" in text,
        orientation.RIGHT_TO_LEFT_OVERRIDE,
        orientation.reverse_override,
        require_context,
    ),
    ParserStep(
        lambda text: not text.isascii() and orientation.HAS_TURNED_LETTER(text),
        orientation.find_turned_text,
        require_context,
    ),
    RegexStep(
        lambda text: not text.isascii() and emojis.INDICATORS.search(text),
        emojis.INDICATOR_RUN,
        emojis.decode_indicators,
        emojis.weigh_indicators,
    ),
    RegexStep(_is_not_ascii, confusables.WORDS_WITH_BLANKS, confusables.replace_blanks),
    ParserStep(
        lambda text: not text.isascii() and emojis.EMOJI_RUN.search(text),
        emojis.name_emoji,
        emojis.weigh_emoji,
    ),
    ParserStep(_is_not_ascii, confusables.fold_words),
)
_REFERENCE_STEPS: tuple[Step, ...] = (
    ParserStep(lambda text: "://" in text or "www." in text, references.replace_links),
    RegexStep(
        lambda text: "&" in text or "^" in text,
        chat_markup.CODED_WORD,
        chat_markup.remove_ambiguous_color_codes,
    ),
    ParserStep(
        lambda text: "@" in text or "<user>" in text,
        references.replace_mentions,
        references.weigh_mentions,
    ),
    RegexStep(
        lambda text: "#" in text,
        re.compile(r"#([A-Za-z]\w*)"),
        lambda match: " " + deobfuscation.split_identifier(match[1]),
    ),
    ParserStep(markdown.HAS_MARKER, markdown.remove_markers, markdown.weigh_markers),
)
_WORD_STEPS: tuple[Step, ...] = (
    RegexStep(
        deobfuscation.SPACED_LETTERS.search,
        deobfuscation.SPACED_LETTERS,
        deobfuscation.join_spaced_letters,
        require_context,
    ),
    ParserStep(
        lambda text: len(text) >= phrases.MIN_LONG_WORD_CHARS and phrases.LONG_WORD.search(text),
        phrases.split_long_words,
    ),
    ParserStep(padding.HAS_ID, padding.move_ids, padding.weigh_ids, acts_below_limit=False),
    ParserStep(
        _HAS_DIGIT, deobfuscation.decode_short_leet_words, _weigh_leet_words, acts_below_limit=False
    ),
    ParserStep(
        foreign_text.weigh_foreign_words,
        foreign_text.move_foreign_text,
        foreign_text.weigh_foreign_words,
        acts_below_limit=False,
    ),
    RegexStep(
        bool,
        deobfuscation.WORD,
        foreign_text.deobfuscate_in_context,
        foreign_text.weigh_corrections,
    ),
)
_COLLAPSE_WHITESPACE = RegexStep(_has_irregular_whitespace, _WHITESPACE, _collapse_whitespace)
_CLEANUP_STEPS: tuple[Step, ...] = (
    _COLLAPSE_WHITESPACE,
    RegexStep(_HAS_REPEATED_SYMBOL, re.compile(r"(?<=([!?.,*~=_-]))\1{2,}"), ""),
    ParserStep(
        padding.HAS_SYMBOL_RUN,
        padding.remove_punctuation,
        padding.weigh_punctuation,
        acts_below_limit=False,
    ),
    _COLLAPSE_WHITESPACE,
    RegexStep(
        lambda text: " @user" in text or " link" in text.lower(),
        references.PLACEHOLDER_RUN,
        references.shorten_placeholder_run,
    ),
    _COLLAPSE_WHITESPACE,
    RegexStep(lambda text: text != text.strip(), re.compile(r"\A\s| \Z"), ""),
    RegexStep(
        _is_not_printable, re.compile(f"[{SCORED_SEGMENT}{UNSCORED_SEGMENT}]"), _write_separator
    ),
)
_ASCII_STEPS = _REFERENCE_STEPS + _WORD_STEPS + _CLEANUP_STEPS
_ALL_STEPS = _DECODING_STEPS + _MARKUP_STEPS + _CHARACTER_STEPS + _ASCII_STEPS
_NEEDS_ALL_STEPS = re.compile(r"[^ -~]|[&\\{|~`<>\]\[]").search


def select_steps(text: str) -> tuple[Step, ...]:
    """Return the steps that can change `text`, in order."""
    return _ALL_STEPS if _NEEDS_ALL_STEPS(text) else _ASCII_STEPS
