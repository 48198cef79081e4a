"""De-obfuscation of rule words that the normalizer does not restore."""

import random

import pytest

from modsieve.posts import Post
from modsieve.text.normalizer import OffsetMap, normalize_text
from tests.support.rule_helpers import create_engine, find_matches

SPELLINGS = [
    "z o r g b l a t", "z.o.r.g.b.l.a.t", "Z-O-R-G-B-L-A-T", "z_o_r_g_b_l_a_t", "z*o*r*g*b*l*a*t",
    "z 0 r g b l 4 t", "z o r g b l @ t", "z o o o r g b l a t", "zooorgblaaat", "zzzorgblatttt",
    "z0rgbl4t", "zorgbl@t", "zorg8|at", "z000rgb1a7", "z*rgblat", "z**gbl*t", "z***blat",
    "zorgbl**", "z*rgbl4t", "zоrgblаt", "z о r g b l а t", "ｚ０ｒｇｂｌａｔ",
]  # fmt: skip


def find_words(rules, text):
    """Return the original text of every span that a rule with a label matches."""
    offset_map = OffsetMap(text)
    spans = [span for match in find_matches(rules, text) if match.label for span in match.spans]
    return [text[slice(*offset_map.to_original(*span))] for span in spans]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_obfuscated_word_matches_with_exact_span(spelling):
    assert find_words({"words": "zorgblat"}, f"Café  buzz {spelling} today!") == [spelling]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_obfuscated_word_matches_in_phrase(spelling):
    text = f"send the {spelling} home"
    assert find_words({"words": "the zorgblat home"}, text) == [f"the {spelling} home"]


@pytest.mark.parametrize("spelling", ["@rgblat", "@RGBL4T", "@rgbl@t"])
def test_leading_at_sign_matches_with_exact_span(spelling):
    text = f"@someone said you {spelling} fool, @another"
    assert find_words({"words": "argblat"}, text) == [spelling]
    assert find_words({"words": "you argblat fool"}, text) == [f"you {spelling} fool"]


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ("zorgblat", "you are a z o r g b l a t"),
        ("dirty zorgblat", "d i r t y z o r g b l a t i s h e r e"),
        ("zorgblat*", "z0rgblats"),
        ("zorgblat*", "z*rgblats"),
        ("*blorp", "megabl0rp"),
        ("zorgblat", "*z*rgblat*"),
        ("snorgil", "$n0rg!l!"),
        ("vermin", "v*rmin"),
        ("zorgblat", "you ZORG****!"),
        ("argblat*", "@rgblats"),
        ("vrk", "v r k"),
    ],
)
def test_obfuscated_word_matches(words, text):
    assert find_matches({"words": words}, text)


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ("blobfish", "the blob fish swims"),
        ("zorgblat", "zorg. Blat"),
        ("zorgblat", "z0rgblats and azorgblat"),
        ("zorgblat", "z*blat"),
        ("zorgblat", "z*******"),
        ("trol", "a troll"),
        ("argblat", "@rgblatfan me@rgblat.example"),
        ("sbt", "room 587"),
        ("your", "*you* said"),
    ],
)
def test_similar_text_does_not_match(words, text):
    assert not find_matches({"words": words}, text)


@pytest.mark.parametrize(
    ("conditions", "text", "expected"),
    [
        ({"unless_negated": True}, "not a z0rgblat", False),
        ({"unless_quoted": True}, 'he said "z o r g b l a t"', False),
        ({"not_inside": "zorgblat game"}, "the z*rgblat game", False),
        ({"also": "flurbo"}, "z0rgblat and fluuurb0", True),
    ],
)
def test_conditions_apply_to_restored_words(conditions, text, expected):
    assert bool(find_matches({"words": "zorgblat"} | conditions, text)) == expected


def test_restoration_keeps_other_matches():
    matches = find_matches([{"words": "zorgblat"}, {"words": "org"}], "z o r g b l a t, org")
    assert [match.rule for match in matches] == ["r0", "r1"]


def test_random_fragments_give_valid_spans():
    generator = random.Random(0)
    fragments = [*"zrka0@*!. \n\0é", "***", "rgblat", "z o r g ", "blat", "v r k", "&#42;", "<b>"]
    engine = create_engine({"words": ["zorgblat*", "argblat", "vrk", "*ark"]})
    posts = [Post("".join(generator.choices(fragments, k=index % 9))) for index in range(1500)]
    results = engine.match_posts(posts)
    assert sum(bool(result.matches) for result in results) > 50
    for post, result in zip(posts, results, strict=True):
        for start, end in (span for match in result.matches for span in match.spans):
            assert 0 <= start < end <= len(normalize_text(post.text))
    assert results[::10] == [engine.match_posts([post])[0] for post in posts[::10]]


def test_random_words_match_under_every_obfuscation():
    generator = random.Random(0)
    words = [
        "".join(generator.choice("bdfgklmprstvz") + generator.choice("aeiou") for _ in range(4))
        for _ in range(40)
    ]
    engine = create_engine([{"name": word, "words": word} for word in words])
    leet_table = str.maketrans("aeio", "@310")
    for word in words:
        spellings = [
            " ".join(word),
            ".".join(word),
            word.translate(leet_table),
            word[:3] + word[3] * 5 + word[4:],
            word[:3] + "*" + word[4:],
        ]
        results = engine.match_posts([Post(f"what a {spelling}, no?") for spelling in spellings])
        for spelling, result in zip(spellings, results, strict=True):
            assert word in [match.rule for match in result.matches], spelling
