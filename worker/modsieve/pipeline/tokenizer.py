"""Tokenization for the screen, with a word cache for WordPiece models."""

import re
from array import array
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from modsieve.array_types import Int64Array
from modsieve.pipeline.ragged_array import RaggedArray, compute_offsets
from modsieve.text.edits import Span

_MAX_CACHED_WORDS = 100_000
_MAX_CACHED_WORD_CHARS = 24
_ID_BYTES = 4
_LOWERCASE_ASCII = re.compile(r"[ -@\[-~]*")  # BERT's normalizer leaves these unchanged
_ASCII_PIECE = re.compile(r"[a-z0-9]+|[^ ]")  # BERT's pre-tokenizer, for lowercase ASCII
_WORD = re.compile(r"(\w+(?:['*]+\w+)*)")


class WordAlignment(NamedTuple):
    """The words of a text. Items `2 * i` and `2 * i + 1` are the start and end of word `i`."""

    char_bounds: list[int]
    token_bounds: Int64Array


def parse_tokenizer(serialized: str) -> Tokenizer:
    """Load a `tokenizer.json`. A post's own "</s>" is encoded as text, not as a separator."""
    tokenizer = Tokenizer.from_str(serialized)
    tokenizer.encode_special_tokens = True
    return tokenizer


def _pack_ids(token_ids: Iterable[int]) -> bytes:
    return array("i", token_ids).tobytes()


def _split_words(text: str) -> list[str]:
    """Split `text` into cache keys. Detaching frequent punctuation avoids many cache misses."""
    return text.replace(".", " .").replace(",", " ,").replace("!", " !").split(" ")


class _WordCache(dict[str, bytes]):
    """Maps a word to its token ids as packed int32. It is cleared when it is full."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._tokenize_piece = tokenizer.model.tokenize

    def __missing__(self, word: str) -> bytes:
        if not _LOWERCASE_ASCII.fullmatch(word):
            token_ids = _pack_ids(self._tokenizer.encode(word, add_special_tokens=False).ids)
        elif word.isalnum() or (len(word) == 1 and word != " "):
            token_ids = _pack_ids([token.id for token in self._tokenize_piece(word)])
        else:
            token_ids = b"".join(map(self.__getitem__, _ASCII_PIECE.findall(word)))
        if len(word) <= _MAX_CACHED_WORD_CHARS:
            if len(self) >= _MAX_CACHED_WORDS:
                self.clear()
            self[word] = token_ids
        return token_ids


class WindowTokenizer:
    """Produces the same ids as the Hugging Face tokenizer that it wraps.

    A BERT tokenizer encodes each space-separated word independently, so its results are cached by
    word, which is about ten times faster than the library's full pipeline.
    """

    def __init__(self, serialized: str) -> None:
        self._tokenizer = parse_tokenizer(serialized)
        self._special_ids = self._tokenizer.encode("").ids
        self._word_cache = _WordCache(self._tokenizer) if self._is_bert_tokenizer() else None

    def _is_bert_tokenizer(self) -> bool:
        tokenizer = self._tokenizer
        return (
            isinstance(tokenizer.model, models.WordPiece)
            and isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
            and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
            and all(token.special for token in tokenizer.get_added_tokens_decoder().values())
            and len(self._special_ids) == 2
        )

    def encode_batch(self, texts: Sequence[str]) -> RaggedArray:
        """Return each text's token ids, including the special tokens."""
        if self._word_cache is None:
            encodings = self._tokenizer.encode_batch_fast(texts)
            return RaggedArray.from_lists([encoding.ids for encoding in encodings])
        get_ids = self._word_cache.__getitem__
        prefix = _pack_ids(self._special_ids[:1])
        suffix = _pack_ids(self._special_ids[1:])
        rows = [prefix + b"".join(map(get_ids, _split_words(text))) + suffix for text in texts]
        token_ids = np.frombuffer(bytearray().join(rows), np.int32)
        return RaggedArray(token_ids, compute_offsets(list(map(len, rows))) // _ID_BYTES)

    def get_token_spans(self, text: str) -> list[Span]:
        """Return the character span of each token that `encode_batch` produces for `text`."""
        return list(self._tokenizer.encode(text).offsets)

    def align_words(self, text: str) -> WordAlignment:
        """Return the character and token ranges of the words in `text` that have a token."""
        if self._word_cache is None or not _LOWERCASE_ASCII.fullmatch(text):
            return self._align_words_by_token_spans(text)
        # Gaps and words alternate. In ASCII, no token crosses the boundary between two of them.
        parts = _WORD.split(text)[:-1]
        id_sizes = map(len, map(self._word_cache.__getitem__, parts))
        byte_bounds = np.array(list(accumulate(id_sizes, initial=_ID_BYTES)))[1:]  # after [CLS]
        return WordAlignment(list(accumulate(map(len, parts))), byte_bounds // _ID_BYTES)

    def _align_words_by_token_spans(self, text: str) -> WordAlignment:
        token_at_character = [-1] * len(text)
        for token_index, (start, end) in enumerate(self.get_token_spans(text)):
            token_at_character[start:end] = [token_index] * (end - start)
        char_bounds: list[int] = []
        token_bounds: list[int] = []
        for word in _WORD.finditer(text):
            tokens = set(token_at_character[word.start() : word.end()]) - {-1}
            if tokens:
                char_bounds += word.span()
                token_bounds += (min(tokens), max(tokens) + 1)
        return WordAlignment(char_bounds, np.array(token_bounds, np.int64))
