"""Parse sentences into AMR graphs with an amrlib model. torch is imported only to load one."""

import logging
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import structlog
from cachetools import LRUCache

from modsieve.errors import ModelError
from modsieve.policy import AmrParserConfig
from modsieve.rules.amr.graph import GraphParseError, read_graph
from modsieve.text.edits import Span
from modsieve.text.normalizer import normalize_text
from modsieve.text.windows import split_windows

MAX_CACHE_BYTES = 16 << 20
_CACHE_ENTRY_OVERHEAD_BYTES = 300
_SENTENCE_END = re.compile(r"[.!?][\"')]*+(?: ++|\Z)|\Z")


def split_sentences(text: str) -> Iterator[Span]:
    """Yield the sentences of a normalized text. A long one is split into overlapping windows."""
    start = 0
    for match in _SENTENCE_END.finditer(text):
        sentence = text[start : match.end()]
        if sentence.strip():
            for window_start, window_end in split_windows(sentence):
                yield start + window_start, start + window_end
        start = match.end()


class _CacheEntry(NamedTuple):
    sentence: str
    penman: str | None


def _get_entry_size(entry: _CacheEntry) -> int:
    return sys.getsizeof(entry.sentence) + sys.getsizeof(entry.penman) + _CACHE_ENTRY_OVERHEAD_BYTES


class AmrParser:
    """An amrlib parser with an LRU cache of at most `MAX_CACHE_BYTES`.

    Raises:
        ModelError: If amrlib is not installed, or `settings.model` is not an amrlib model.
    """

    def __init__(self, settings: AmrParserConfig, device: str) -> None:
        self._model = _load_model(settings, device)
        self._cache: LRUCache[str, _CacheEntry] = LRUCache(MAX_CACHE_BYTES, _get_entry_size)

    def parse_sentences(self, sentences: Iterable[str]) -> dict[str, str | None]:
        """Return each normalized sentence's graph in PENMAN notation, or None if parsing failed."""
        graphs: dict[str, str | None] = dict.fromkeys(sentences)
        uncached_sentences = []
        for sentence in graphs:
            if sentence in self._cache:
                graphs[sentence] = self._cache[sentence].penman
            else:
                uncached_sentences.append(sentence)
        if not uncached_sentences:
            return graphs
        try:
            new_graphs = self._run_model(uncached_sentences)
        except Exception as error:
            # The failure may be transient, such as out of memory, so it is not cached.
            structlog.get_logger().warning("parser failed", error=type(error).__name__)
            return graphs
        for sentence, penman in new_graphs.items():
            self._cache[sentence] = _CacheEntry(sentence, penman)
        return graphs | new_graphs

    def parse_texts(self, texts: Iterable[str]) -> dict[str, str | None]:
        """Return the concatenated sentence graphs of each raw text, or None if any one failed."""
        sentences_by_text = {}
        for text in texts:
            normalized = normalize_text(text)
            spans = split_sentences(normalized)
            sentences_by_text[text] = [normalized[start:end].strip() for start, end in spans]
        graphs = self.parse_sentences(
            sentence for sentences in sentences_by_text.values() for sentence in sentences
        )
        results: dict[str, str | None] = {}
        for text, sentences in sentences_by_text.items():
            text_graphs = [graphs[sentence] or "" for sentence in sentences]
            results[text] = "\n".join(text_graphs) if all(text_graphs) else None
        return results

    def _run_model(self, sentences: list[str]) -> dict[str, str | None]:
        model = self._model
        graphs: dict[str, str | None] = dict.fromkeys(sentences)
        # amrlib truncates a longer sentence silently, and its remainder would count as checked.
        short_sentences = [
            sentence
            for sentence in sentences
            if len(model.tokenizer(sentence)["input_ids"]) <= model.max_sent_len
        ]
        outputs = model.parse_sents(short_sentences, add_metadata=False)
        for sentence, penman in zip(short_sentences, outputs, strict=True):
            with suppress(GraphParseError):
                read_graph(penman or "")
                graphs[sentence] = penman
        return graphs


def _load_model(settings: AmrParserConfig, device: str) -> Any:
    directory = Path(settings.model)
    if not directory.is_dir():
        raise ModelError(
            f"the AMR model {directory} is not a directory: unpack an amrlib model there"
        )
    options: dict[str, Any] = {"batch_size": settings.batch_size, "num_beams": settings.beams}
    if (directory / "tokenizer_config.json").is_file():  # Otherwise amrlib downloads a tokenizer.
        options["tok_name_or_path"] = str(directory)
    if device != "auto":
        options["device"] = device
    try:
        from amrlib.models.model_factory import load_inference_model
        from transformers.utils.logging import disable_progress_bar

        for logger_name in ("amrlib", "penman"):  # Their messages contain post text.
            logging.getLogger(logger_name).setLevel(logging.CRITICAL)
        disable_progress_bar()
        model = load_inference_model(str(directory), **options)
        model.model.generation_config.no_repeat_ngram_size = 0  # Valid graphs repeat n-grams.
    except ModuleNotFoundError as error:
        raise ModelError(
            f"parsing needs the `amr` extra ({error.name} is missing): pip install '.[amr]'"
        ) from None
    except Exception as error:  # amrlib, transformers and torch raise many types for a bad model.
        raise ModelError(f"{directory} is not an amrlib BART or T5 parser: {error}") from error
    return model
