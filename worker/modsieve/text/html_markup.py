"""Removes HTML tags, and keeps the text that they hide.

A linear scan delimits each tag and `html.parser` parses it. Given a whole post, that parser takes
quadratic time on unclosed tags in the supported Python versions, and drops text that is not HTML.
"""

import re
from collections.abc import Iterator
from html.parser import HTMLParser

from modsieve.text.edits import SCORED_SEGMENT, Edit, move_to_segment
from modsieve.text.phrases import append_phrase

_INLINE_ELEMENTS = frozenset((
    "a", "abbr", "b", "bdi", "bdo", "big", "cite", "code", "color", "data", "del", "dfn", "em",
    "font", "i", "ins", "kbd", "mark", "nobr", "q", "s", "samp", "size", "small", "span", "spoiler",
    "strike", "strong", "sub", "sup", "time", "tt", "u", "var", "wbr", "tg-spoiler", "tg-emoji",
))  # fmt: skip
_BLOCK_ELEMENTS = frozenset((
    "address", "area", "article", "aside", "audio", "blockquote", "body", "br", "button", "caption",
    "center", "col", "colgroup", "dd", "details", "div", "dl", "dt", "embed", "fieldset",
    "figcaption", "figure", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6", "head", "header",
    "hr", "html", "iframe", "img", "input", "label", "legend", "li", "link", "main", "marquee",
    "meta", "nav", "noscript", "object", "ol", "option", "p", "path", "picture", "pre", "rp", "rt",
    "ruby", "script", "section", "select", "source", "style", "summary", "svg", "table", "tbody",
    "td", "template", "textarea", "tfoot", "th", "thead", "title", "tr", "ul", "video",
))  # fmt: skip
_HIDDEN_ELEMENTS = frozenset(("script", "style", "template"))
_VISIBLE_ATTRIBUTES = frozenset(("alt", "title", "aria-label", "placeholder", "value", "label"))
_BOOLEAN_ATTRIBUTES = frozenset((
    "allowfullscreen", "async", "autoplay", "checked", "controls", "defer", "disabled", "download",
    "hidden", "itemscope", "loop", "multiple", "muted", "nowrap", "open", "readonly", "required",
    "reversed", "selected",
))  # fmt: skip
_TAG = re.compile(
    r"""<!--|<!doctype html>|<(?P<slash>/?)(?P<name>[a-z][a-z0-9:-]{0,39}+)"""
    r"""(?P<attributes>[\s/=](?:=\s?"[^"<]*+"|=\s?'[^'<]*+'|[^<>])*+)?>""",
    re.IGNORECASE | re.ASCII,
)


class _AttributeParser(HTMLParser):
    attributes: list[tuple[str, str | None]]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.attributes = attrs

    def parse_attributes(self, source: str) -> list[tuple[str, str | None]]:
        """Return the names and values in `source`, the part of a tag after the element name."""
        self.reset()
        self.attributes = []
        self.feed(f"<x {source}>")
        return self.attributes


def _read_attributes(tag: re.Match[str], parser: _AttributeParser) -> list[Edit] | None:
    """Return the edits that append the text in the attributes, or None if they are prose."""
    text = tag.string
    source = tag["attributes"]
    if not source or not source.strip(" /"):
        return []
    if source[0] == "=":  # <color=red>
        return list(append_phrase(text, *tag.span("attributes")))
    attributes = parser.parse_attributes(source)
    bare_words = [
        name
        for name, value in attributes
        if value is None and name not in _BOOLEAN_ATTRIBUTES and not name.startswith("data-")
    ]
    if not attributes or 2 * len(bare_words) > len(attributes):
        return None
    edits = list(append_phrase(text, *tag.span(), " ".join(name for name, _ in attributes)))
    if bare_words:
        edits.append(Edit(*tag.span(), " ".join(bare_words), SCORED_SEGMENT))
    for name, value in attributes:
        if not value:
            continue
        start = text.find(value, *tag.span("attributes"))
        span = (start, start + len(value)) if start >= 0 else tag.span()
        if name in _VISIBLE_ATTRIBUTES:
            edits.append(Edit(*span, value, SCORED_SEGMENT))
        else:
            edits += append_phrase(text, *span, value)
    return edits


def remove_tags(text: str) -> Iterator[Edit]:
    """Yield the edits that reduce HTML to its text.

    Visible attributes, comments, scripts and statements in other attributes move to scored
    segments. Prose in angle brackets, such as `<i will find you>`, loses only the brackets.
    """
    parser = _AttributeParser()
    tags = list(_TAG.finditer(text))
    closed_names = {tag["name"].lower() for tag in tags if tag["slash"]}
    last_comment_end = text.rfind("-->")
    position = 0
    for tag in tags:
        start, end = tag.span()
        if start < position:
            continue
        if tag[0] == "<!--" and end <= last_comment_end:
            comment_end = text.index("-->", end)
            position = comment_end + len("-->")
            yield Edit(start, position, "")
            yield Edit(end, comment_end, text[end:comment_end], SCORED_SEGMENT)
            continue
        if tag["name"] is None:
            yield Edit(start, end, " ")
            continue
        name = tag["name"].lower()
        is_standard = name in _INLINE_ELEMENTS or name in _BLOCK_ELEMENTS
        if not (is_standard or name in closed_names or "=" in tag[0]):
            continue
        attribute_edits = _read_attributes(tag, parser)
        if attribute_edits is None:
            yield Edit(start, start + 1, " ")
            yield Edit(end - 1, end, " ")
            continue
        yield Edit(start, end, "" if name in _INLINE_ELEMENTS else " ")
        yield from attribute_edits
        if tag["slash"]:
            continue
        if not is_standard:
            yield from append_phrase(text, *tag.span("name"))
        if name in _HIDDEN_ELEMENTS:
            content_end = text.find("<", end)
            if content_end > end:
                position = content_end
                yield from move_to_segment(text, [(end, content_end)], SCORED_SEGMENT)
