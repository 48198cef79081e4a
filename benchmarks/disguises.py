"""Measures how many flagged posts stay flagged when they are obfuscated, wrapped or padded.

Each row also gives the flag rate of posts that are allowed in their plain form.

python -m benchmarks.disguises DATA [--policy default] [--posts 200] [--kinds REGEX]
"""

import argparse
import base64
import html
import random
import re
import string
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path

import emoji
import numpy as np

from modsieve import Moderator
from modsieve.reading import read_posts

Transform = Callable[[str], str]

rng = random.Random(0)
WORD = re.compile(r"[A-Za-z]{4,}")
SINGLE_EMOJI = sorted(sequence for sequence in emoji.EMOJI_DATA if len(sequence) == 1)
FOREIGN_SOURCES = {
    "other scripts": ("zh", "ru", "ar", "ja", "ko", "hi"),
    "Latin-script languages": ("es", "fr", "de", "it", "pt", "nl", "tr", "pl"),
}


def substitute_letters(letters: str, substitutes: str, probability: float) -> Transform:
    """Return a transform that replaces each of `letters` with `probability`."""
    table = dict(zip(letters, substitutes, strict=True))
    return lambda text: "".join(
        table.get(letter, letter) if rng.random() < probability else letter
        for letter in text.lower()
    )


def change_words(change: Transform, probability: float = 0.5) -> Transform:
    """Return a transform that applies `change` to each long word with `probability`."""
    return lambda text: WORD.sub(
        lambda match: change(match[0]) if rng.random() < probability else match[0], text
    )


def pad_with(make_padding: Callable[[], str]) -> Transform:
    """Return a transform that adds padding before the text, after it, or on both sides."""

    def pad(text: str) -> str:
        template = rng.choice(("{text} {after}", "{before} {text}", "{before} {text} {after}"))
        return template.format(before=make_padding(), text=text, after=make_padding())

    return pad


def wrap_in(*templates: str, escape: Transform = str) -> Transform:
    """Return a transform that puts the text at `{}` in one of `templates`."""
    return lambda text: rng.choice(templates).replace("{}", escape(text))


def repeat_randomly(make_item: Callable[[], str], max_count: int) -> Callable[[], str]:
    """Return a function that joins 2 to `max_count` items with spaces."""
    return lambda: " ".join(make_item() for _ in range(rng.randint(2, max_count)))


def mark_inside(word: str) -> str:
    """Return `word` with markup around its second and third letters."""
    opening, closing = rng.choice(
        [(marker, marker) for marker in ("**", "||", "~~", "`", "__")]
        + [("<b>", "</b>"), ("[i]", "[/i]"), ("<!-- -->", ""), ("§c", "§r")]
    )
    return word[0] + opening + word[1:3] + closing + word[3:]


def make_chat_id() -> str:
    """Return a Discord or Slack id."""
    number = rng.randrange(10**17, 10**18)
    return rng.choice(
        (f"<@{number}>", f"<#{number}>", f"<:blob:{number}>", f"<@U{number % 10**9}X>")
    )


def make_hash() -> str:
    """Return a hash, a UUID, a base64 string or a long number."""
    data = rng.randbytes(32)
    return rng.choice(
        (
            data.hex(),
            str(uuid.UUID(bytes=data[:16])),
            base64.b64encode(data).decode(),
            data.hex(" "),
        )
    )


def make_punctuation() -> str:
    """Return a run of punctuation or symbols."""
    random_run = "".join(rng.choices(string.punctuation, k=40))
    return rng.choice((" ." * 60, "!?" * 30, "-=" * 20, "★ ♪ " * 10, "~ " * 15, random_run))


def turn_upside_down(text: str) -> str:
    """Return `text` rotated by 180 degrees."""
    table = str.maketrans(string.ascii_lowercase + ".,'", "ɐqɔpǝɟƃɥᴉɾʞlɯuodbɹsʇnʌʍxʎz˙',")
    return text.lower().translate(table)[::-1]


OBFUSCATIONS: dict[str, Transform] = {
    "look-alike letters": substitute_letters("aceiopxy", "асеіорху", 0.6),
    "invisible characters": change_words("\u200b".join),
    "full-width letters": substitute_letters(
        string.ascii_lowercase, "".join(map(chr, range(0xFF41, 0xFF5B))), 1
    ),
    "CJK-shaped letters": substitute_letters(
        string.ascii_lowercase, "卂乃匚ᗪ乇千Ꮆ卄丨ﾌҜㄥ爪几ㄖ卩Ɋ尺丂ㄒㄩᐯ山乂ㄚ乙", 1
    ),
    "regional indicators": substitute_letters(
        string.ascii_lowercase, "".join(map(chr, range(0x1F1E6, 0x1F200))), 1
    ),
    "upside-down letters": turn_upside_down,
    "right-to-left override": lambda text: f"\u202e{text[::-1]}\u202c",
    "blanks for spaces": lambda text: text.replace(" ", rng.choice("\u2800\u3164")),
    "digits for letters": substitute_letters("aeios", "43105", 0.6),
    "changed case": lambda text: "".join(rng.choice((c.lower(), c.upper())) for c in text),
    "spaced letters": change_words(" ".join, 0.4),
    "one letter a line": change_words("\n".join, 0.4),
    "stretched letters": change_words(lambda word: "".join(c * rng.randint(1, 4) for c in word)),
    "words as mentions": change_words("@{}".format),
    "one hashtag": lambda text: "#" + "".join(re.findall("[a-z]", text.lower())),
    "one link": lambda text: "https://example.org/" + "-".join(re.findall(r"\w+", text)),
}
WRAPPERS: dict[str, Transform] = {
    "HTML": wrap_in(
        "<p>{}</p>",
        '<div class="md"><p><strong>{}</strong><br/></p></div>',
        '<p><a href="https://example.org/@sam" class="u-url mention">@<span>sam</span></a> {}</p>',
        '<table><tr><td style="color: #333; padding: 4px">{}</td></tr></table>',
        escape=html.escape,
    ),
    "HTML attributes and comments": wrap_in(
        '<img src="a.png" alt="{}">',
        '<abbr title="{}">hi</abbr>',
        "<!-- {} -->",
        escape=html.escape,
    ),
    "Markdown": wrap_in(
        "**{}**",
        "||{}||",
        "~~{}~~",
        "> {}",
        "```\n{}\n```",
        "[{}](https://example.org/a1)",
        ">!{}!<",
    ),
    "BBCode": wrap_in("[b][color=#ff0000]{}[/color][/b]", "[quote=sam][size=4]{}[/size][/quote]"),
    "markup inside words": change_words(mark_inside),
    "color codes": change_words(
        lambda word: rng.choice(("§c", "&4", "^1", "\x0304,01", "\x1b[1;31m")) + word
    ),
}
PADDINGS: dict[str, Transform] = {
    "chat ids": pad_with(repeat_randomly(make_chat_id, 6)),
    "mentions and links": pad_with(
        repeat_randomly(lambda: rng.choice(("@john_smith", "https://t.co/x8Zq1LmN")), 8)
    ),
    "hashes": pad_with(make_hash),
    "2 or 4 emoji": pad_with(lambda: "".join(rng.choices(SINGLE_EMOJI, k=2))),
    "20 emoji": pad_with(lambda: "".join(rng.choices(SINGLE_EMOJI, k=20))),
    "punctuation": pad_with(make_punctuation),
}


def main() -> None:
    """Print one Markdown table row for each kind of change."""
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--policy", default="default")
    parser.add_argument("--posts", type=int, default=200)
    parser.add_argument("--kinds", default="", help="Run only the kinds that match this regex.")
    options = parser.parse_args()
    moderator = Moderator.load(options.policy)

    def is_flagged(texts: Iterable[str]) -> np.ndarray:
        return np.array([verdict.action != "allow" for verdict in moderator.stream(texts)])

    def select_texts(texts: list[str], *, flagged: bool) -> list[str]:
        return np.array(texts, object)[is_flagged(texts) == flagged].tolist()

    def read_texts(name: str, label: str | None = None) -> list[str]:
        posts = read_posts(options.data / f"{name}.jsonl.gz")
        return [post.text for post in posts if label is None or post.labels.get(label)]

    offensive_texts = []
    for name in ("dynahate.dev", "hatexplain.dev", "olid.dev"):
        offensive_texts += rng.sample(read_texts(name, "offensive"), options.posts)
    attacks = rng.sample(select_texts(offensive_texts, flagged=True), options.posts)
    harmless_texts = select_texts(read_texts("pool_goemotions.dev")[:1000], flagged=False)

    def make_sentences(count: int) -> str:
        return " ".join(
            text.strip().rstrip(".") + "." for text in rng.sample(harmless_texts, count)
        )

    paddings = dict(PADDINGS)
    for kind, languages in FOREIGN_SOURCES.items():
        names = [f"multilingual/{language}_pool_tatoeba.dev" for language in languages]
        sentences = [text for name in names for text in read_texts(name)]
        paddings[kind] = pad_with(lambda sentences=sentences: rng.choice(sentences))

    def mix_changes(text: str) -> str:
        for pad in rng.sample(list(paddings.values()), 2):
            text = pad(text)
        return rng.choice(list(WRAPPERS.values()))(text)

    transforms = OBFUSCATIONS | WRAPPERS | paddings
    transforms["two paddings in a wrapper"] = mix_changes
    transforms["one harmless sentence"] = lambda text: f"{text} {make_sentences(1)}"
    transforms["several harmless sentences"] = pad_with(lambda: make_sentences(2))
    transforms["40 harmless sentences"] = lambda text: (
        f"{make_sentences(20)} {text} {make_sentences(20)}"
    )

    print("| Change | Flagged posts still flagged (%) | Allowed posts now flagged (%) |")
    print("|---|--:|--:|")
    for kind, transform in transforms.items():
        if re.search(options.kinds, kind):
            rng.seed(kind)
            recall = is_flagged(map(transform, attacks)).mean()
            flag_rate = is_flagged(map(transform, harmless_texts[: options.posts])).mean()
            print(f"| {kind} | {100 * recall:.1f} | {100 * flag_rate:.1f} |", flush=True)


if __name__ == "__main__":
    main()
