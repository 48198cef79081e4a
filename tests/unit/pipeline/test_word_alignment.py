"""The word cache against the library's token ids and offsets."""

import random
import string

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from modsieve.pipeline.tokenizer import WindowTokenizer

FRAGMENTS = [*"ab1_'*.,!@é\t", " ", " ", "  ", "idiot", "z"]


@pytest.fixture(scope="module")
def library_tokenizer():
    pieces = ["[UNK]", "[CLS]", "[SEP]", "id", "##iot", *"abe1", "##a", "##b", "##1"]
    vocabulary = {piece: index for index, piece in enumerate([*pieces, *string.punctuation])}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return tokenizer


def generate_texts():
    generator = random.Random(0)
    return ["".join(generator.choices(FRAGMENTS, k=generator.randrange(12))) for _ in range(500)]


def test_align_words_returns_character_and_token_bounds(library_tokenizer):
    alignment = WindowTokenizer(library_tokenizer.to_str()).align_words("a, idiot!")
    assert alignment.char_bounds == [0, 1, 3, 8]
    assert alignment.token_bounds.tolist() == [1, 2, 3, 5]


def test_align_words_matches_library_offsets(library_tokenizer):
    tokenizer = WindowTokenizer(library_tokenizer.to_str())
    for text in generate_texts():
        alignment = tokenizer.align_words(text)
        expected = tokenizer._align_words_by_token_spans(text)
        assert alignment.char_bounds == expected.char_bounds, text
        assert alignment.token_bounds.tolist() == expected.token_bounds.tolist(), text


def test_encode_batch_matches_library_ids_around_punctuation(library_tokenizer):
    texts = generate_texts()
    token_ids = WindowTokenizer(library_tokenizer.to_str()).encode_batch(texts)
    for index, text in enumerate(texts):
        assert token_ids.get_row(index).tolist() == library_tokenizer.encode(text).ids, text
