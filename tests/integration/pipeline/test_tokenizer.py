"""`WindowTokenizer` against the Hugging Face tokenizer that it wraps."""

import random

import pytest

from modsieve.pipeline.tokenizer import WindowTokenizer, parse_tokenizer

FRAGMENTS = [
    "hello", "Unbelievably", "don't", "e-mail", "[SEP]", "[unk]", "##ing", "a" * 101, "x1" * 20,
    "ΟΔΟΣ", "İ", "é", "e\u0301", "猫", "😀", "\u200b", "\ufffd", "\x00", "\x7f", "\x1f", "\t", "\n",
    "\u00a0", "\u3000", "$", "^", "`", "_", " ", " ", " ", " ",
]  # fmt: skip
CODE_POINT_RANGES = [(0, 0x80), (0x20, 0x80), (0x80, 0x3000), (0x3000, 0xD800), (0xE000, 0x20000)]


def generate_text(generator):
    parts = []
    for _ in range(generator.randrange(20)):
        if generator.random() < 0.5:
            parts.append(generator.choice(FRAGMENTS))
        else:
            parts.append(chr(generator.randrange(*generator.choice(CODE_POINT_RANGES))))
    return "".join(parts)


@pytest.mark.parametrize("max_cached_words", [100_000, 3])
def test_token_ids_match_hugging_face(fast_moderator, monkeypatch, max_cached_words):
    monkeypatch.setattr("modsieve.pipeline.tokenizer._MAX_CACHED_WORDS", max_cached_words)
    serialized, _ = fast_moderator.pipeline.spec.screens[0]
    reference = parse_tokenizer(serialized)
    generator = random.Random(0)
    texts = [generate_text(generator) for _ in range(3000)]
    token_ids = WindowTokenizer(serialized).encode_batch(texts)
    for index, text in enumerate(texts):
        assert token_ids.get_row(index).tolist() == reference.encode(text).ids, ascii(text)
