"""Label-preserving augmentations of training posts."""

import random
import re
from collections.abc import Sequence

from modsieve.text.normalizer import normalize_text
from modsieve.text.windows import WINDOW_CHARS
from modsieve.tools.training.corpus import Example

_MAX_CONTEXT_CHARS = 139
_MAX_EMBEDDED_CHARS = 129
_CONTEXT_POST_COUNT = 3
_LONG_WORD = re.compile(r"\b[a-z]{4,}\b ?")
_WORD_TYPO_RATE = 0.2


def embed_in_negative_context(examples: Sequence[Example], fraction: float) -> list[Example]:
    """Return copies of `fraction` of the short posts among negative ones, as in a long post."""
    rng = random.Random(0)
    context_texts = [
        example.text
        for example in examples
        if example.labels.get("offensive") == 0 and len(example.text) <= _MAX_CONTEXT_CHARS
    ]
    if not context_texts:
        return []
    short_examples = [example for example in examples if len(example.text) <= _MAX_EMBEDDED_CHARS]
    augmented_examples = []
    for example in rng.sample(short_examples, int(fraction * len(short_examples))):
        parts = [example.text]
        for context_text in rng.choices(context_texts, k=_CONTEXT_POST_COUNT):
            if sum(map(len, parts)) + len(context_text) <= WINDOW_CHARS:
                parts.insert(rng.randint(0, len(parts)), context_text)
        # Without punctuation, a window's boundaries are not aligned with sentences.
        terminator = rng.choice((".", ""))
        text = " ".join(part if part[-1] in ".!?" else part + terminator for part in parts)
        augmented_examples.append(Example(text, example.labels))
    return augmented_examples


def inject_typos(examples: Sequence[Example], fraction: float) -> list[Example]:
    """Return all `examples`, `fraction` of them with typos that the normalizer may not correct."""
    rng = random.Random(0)

    def corrupt_word(match: re.Match[str]) -> str:
        word = match[0]
        if rng.random() >= _WORD_TYPO_RATE:
            return word
        index = rng.randrange(1, len(word.rstrip()) - 1)
        prefix = word[:index]
        suffix = word[index:]
        transposition = prefix + suffix[1] + suffix[0] + suffix[2:]
        deletion = prefix + suffix[1:]
        return rng.choice((transposition, deletion, f"{prefix} {suffix}", word.rstrip()))

    augmented_examples = []
    for example in examples:
        if rng.random() < fraction:
            text = normalize_text(_LONG_WORD.sub(corrupt_word, example.text))
            example = Example(text, example.labels)
        augmented_examples.append(example)
    return augmented_examples
