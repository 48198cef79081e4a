"""Sources that are derived from the others. Recipes name them `asked`, `framed` and `distilled`."""

from collections.abc import Iterator
from pathlib import Path

from modsieve.models.config import DeviceConfig
from modsieve.models.hypothesis import load_hypothesis
from modsieve.pipeline.scoring import to_probability
from modsieve.tools.training.corpus import Corpus, Example, HeldOutSet
from modsieve.tools.training.recipe import Recipe
from modsieve.tools.training.teacher import get_judge_logits
from modsieve.tools.training.variants import generate_framed_examples, generate_unlabeled_variants
from modsieve.tools.training.zero_shot import apply_zero_shot_labels

ZERO_SHOT_SOURCE = "asked"
FRAMED_SOURCE = "framed"
DISTILLED_SOURCE = "distilled"
_DISTILLED_LABEL = "hate"


def add_zero_shot_source(
    recipe: Recipe, corpus: Corpus, work_directory: Path, device_config: DeviceConfig
) -> Corpus:
    """Apply the zero-shot queries, and copy the rare, hard rows that they label to a new source."""
    labeled_corpus = apply_zero_shot_labels(recipe, corpus, work_directory, device_config)
    pairs = zip(
        _iter_base_examples(recipe, corpus),
        _iter_base_examples(recipe, labeled_corpus),
        strict=True,
    )
    changed_examples = [labeled for original, labeled in pairs if labeled != original]
    return {**labeled_corpus, ZERO_SHOT_SOURCE: changed_examples}


def add_framed_source(recipe: Recipe, corpus: Corpus, held_out: HeldOutSet) -> Corpus:
    """Add quotations of hateful posts, which either condemn or endorse them."""
    examples = generate_framed_examples(_iter_base_examples(recipe, corpus), recipe.framed_count)
    examples = [example for example in examples if example.text not in held_out]
    return {**corpus, FRAMED_SOURCE: examples}


def add_distilled_source(
    recipe: Recipe,
    corpus: Corpus,
    held_out: HeldOutSet,
    hypothesis_path: Path,
    work_directory: Path,
    device_config: DeviceConfig,
) -> Corpus:
    """Add variants of training posts, with the tuned judge's probability of `hate` as the label."""
    texts = generate_unlabeled_variants(_iter_base_examples(recipe, corpus), recipe.distilled_count)
    logits = get_judge_logits(
        [text for text in texts if text not in held_out],
        recipe.judge.base,
        load_hypothesis(hypothesis_path, recipe.judge.base, recipe.judge.hypothesis),
        _DISTILLED_LABEL,
        device_config,
        work_directory / f"{hypothesis_path.stem}.jsonl",
    )
    examples = [
        Example(text, {_DISTILLED_LABEL: float(to_probability(logit))})
        for text, logit in logits.items()
    ]
    return {**corpus, DISTILLED_SOURCE: examples}


def _iter_base_examples(recipe: Recipe, corpus: Corpus) -> Iterator[Example]:
    """Skip the derived sources, and the traffic, most of which is reserved for calibration."""
    derived_sources = {ZERO_SHOT_SOURCE, FRAMED_SOURCE, DISTILLED_SOURCE}
    for name, examples in corpus.items():
        if name not in derived_sources and name != recipe.calibration.traffic_source:
            yield from examples
