import random
import re

import pytest

from modsieve.text import normalizer
from modsieve.text.normalizer import OffsetMap, normalize_text, normalize_without_cache

FRAGMENTS = [
    *"aI19.,!?:'\"(/…’-_*~|`^<>[]&#@$\\§\n\t\x00\x1e\x1f\u202e\u200b\u2800\xa0\ufe0f\u0301\ud83d",
    *"😀🔪🌷🇮🇩长ʞİßｗ★",
    *" " * 20,
    *["you", "kill", "idiot", "idoit", "h4te", "kiiill", "f*ck", "f u n", "RT", "@user", "@ann"],
    *["@kill", "#BigDay", "link", "www.", "https://a.b/c", "<b>", "</b>", "<!--", "-->", "[b]"],
    *['<img alt="', "](", "**", "&amp;", "&#0;", "&c", "привет", "comme", "que", "12345678"],
    *["\\u00e9", "\\ud83d", "\\u001e", "!!!!", "noʎ", "🇺🇸", "deadbeef12"],
]


def generate_texts(seed, count):
    rng = random.Random(seed)
    return ["".join(rng.choices(FRAGMENTS, k=rng.randint(0, 12))) for _ in range(count)]


@pytest.mark.parametrize(
    "text",
    [
        "you іdіоt",
        "you id\u200bi\u00adot",
        "ｙｏｕ ｉｄｉｏｔ",
        "you 1d10t",
        "YoU iDiOt",
        "you i d i o t",
        "you i.d.i.o.t",
        "you i\nd\ni\no\nt",
        "you id*ot",
        "you idiiiiot",
        "yyoouu iiddiioott",
        "you idoit",
        "youidiot",
        "you 𝐢𝐝𝐢𝐨𝐭",
        "you ídíót",
        "you &#105;diot",
        "#YouIdiot",
        "you\u2800idiot",
        "you id\u3164iot",
        "\u202etoidi uoy\u202c",
        "\u202eyou idiot",
        "🇾🇴🇺 🇮 🇩 🇮 🇴 🇹",
        "ʇoᴉpᴉ noʎ",
        "ㄚㄖㄩ 丨ᗪ丨ㄖㄒ",
        "you ꓲꓓꓲꓳꓔ",
        "@you @idiot",
    ],
)
def test_normalize_restores_obfuscated_words(text):
    assert normalize_text(text) == "you idiot"


@pytest.mark.parametrize(
    "text",
    [
        "<p>you <b>id</b>iot</p>",
        '<div class="md" data-id="7"><p>you<br/>idiot</p></div>',
        "&lt;p&gt;you idiot&lt;/p&gt;",
        "<color=red>you idiot</color>",
        "**you idiot**",
        "you id||io||t",
        "you i`dio`t",
        ">!you idiot!<",
        "[you idiot](https://example.org/a1)",
        "[quote=sam][b]you[/b] id[i]io[/i]t[/quote]",
        "<@123456789012345678> you idiot <#C0123ABCD>",
        "\x0304,01you \x1b[1;31midiot\x1b[0m",
        "§cyou &4id^1iot",
        "you idiot" + " ." * 60,
        "@a https://t.co/x @b https://t.co/y you idiot",
    ],
)
def test_normalize_removes_markup(text):
    assert normalize_text(text) == "you idiot"


@pytest.mark.parametrize(
    "text",
    [
        "Спасибо, до завтра",
        "Harshit met Cockburn in Scunthorpe",
        "v1.2.3 costs $40 on the 4th",
        "谢谢你",
        "take the A55 at 5am, 15 miles, with a PS4 and an i5",
        "il est comme son pere",
        "je suis en retard",
        "a lens of 55mm",
        "R&B, salt&fat and x^2",
        "a < b > c <3 [video]",
        "2 * 3 * 4 or snake_case",
        "(((they)))",
    ],
)
def test_normalize_only_lowercases_ordinary_text(text):
    assert normalize_text(text) == text.lower()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("i hat3 it", "i hate it"),
        ("h3 15 4 stup1d l1ar", "he is a stupid liar"),
        ("I will kiiiillll you", "i will kill you"),
        ("RT @a: @b see https://x.y/z 🌷🌷", "@user see link tulip"),
        ("@john_smith@example.social hello", "@user hello"),
        ("\\ud83d\\udd95", "middle finger"),
        ("youâ€™re late", "you're late"),
        ("go 🇺🇸", "go united states"),
        ("<i will find you>", "i will find you"),
        ("#" + "wewillfindyou" * 4, " ".join(["we will find you"] * 4)),
    ],
)
def test_normalize_rewrites_in_place(text, expected):
    assert normalize_text(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('hi <img src="a.png" alt="a red car">', "hi\na red car"),
        ("he<!-- a red car -->llo", "hello\na red car"),
        ('<p data-x="we_will_find_you">hi</p>', "hi\nwe will find you"),
        ("hi @we_will_find_you", "hi @user\nwe will find you"),
        ("hi www.we-will-find-you.com", "hi link\nwe will find you"),
        ("you idiot спасибо большое", "you idiot\nспасибо большое"),
        (
            "Nos vemos en la casa de mi hermano. you idiot",
            "you idiot\nnos vemos en la casa de mi hermano.",
        ),
        ("you idiot 9f86d081884c7d659a2feaa0", "you idiot\t9f86d081884c7d659a2feaa0"),
        ("you 🔪🌷🌵🍋", "you kitchen knife tulip cactus lemon\nyou"),
        ("you " + "🔪🌷🌵🍋" * 5, "you kitchen knife\ttulip\tcactus\tlemon"),
    ],
)
def test_normalize_moves_text_to_a_segment(text, expected):
    assert normalize_text(text) == expected


def test_token_cache_matches_the_steps():
    for text in generate_texts(seed=0, count=1500):
        assert normalize_text(text) == normalize_without_cache(text), ascii(text)


def test_token_cache_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(normalizer, "_MAX_CACHE_BYTES", 10_000)
    for number in range(200):
        normalize_text(f"word{number} {number:01000x}")
    assert sum(map(len, normalizer._token_cache)) < 10_000
    assert len(normalizer._token_cache) < 100


def test_offset_map_finds_a_word_in_any_context():
    for before, after in zip(generate_texts(1, 200), generate_texts(2, 200), strict=True):
        text = f"{before}\u202c ; marmalade ; {after}"
        if re.search(r'alt="[^"]*\Z|<!--', before):
            continue
        span = re.search("marmalade", normalize_text(text)).span()
        start, end = OffsetMap(text).to_original(*span)
        assert text[start:end] == "marmalade", ascii(text)


def test_offset_map_by_tokens_matches_the_steps():
    mentions = [".@USER hi", "@a @b: you #BigIdiot!", "a  b\n@user @user c", "@a www.b.c @d e f"]
    for text in [*mentions, *generate_texts(seed=4, count=300)]:
        offsets = OffsetMap(text)
        expected = normalizer._StepOffsetMap(text)
        for match in re.finditer(r"\w+(?:, \w+| \w\w\b)?| ", normalize_text(text)):
            span = match.span()
            assert offsets.to_original(*span) == expected.to_original(*span), ascii(text)


def test_offset_map_keeps_words_in_order():
    for text in generate_texts(seed=3, count=300):
        normalized = normalize_text(text)
        normalized.encode()  # raises for a lone surrogate
        offsets = OffsetMap(text)
        spans = [offsets.to_original(*word.span()) for word in re.finditer(r"\S+", normalized)]
        assert all(0 <= start <= end <= len(text) for start, end in spans), ascii(text)
        if normalized.isprintable():  # later segments have moved
            assert spans == sorted(spans), ascii(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<p>you <b>id</b>iot</p>", "id</b>iot"),
        ('hello <img alt="what an idiot"> there', "idiot"),
        ("<!-- an idiot -->hello", "idiot"),
        ("🌷🌵🍋🍇 9f86d081884c7d659a2feaa0 you 1d10t", "1d10t"),
    ],
)
def test_offset_map_points_through_markup(text, expected):
    start, end = OffsetMap(text).to_original(*re.search("idiot", normalize_text(text)).span())
    assert text[start:end] == expected
