"""Train t5-small on an AMR bank for a few minutes, to test parsing without a full-size parser.

    python -m benchmarks.rules.small_parser DATA/amr/little_prince_v3.0.txt DIRECTORY --minutes 8

amrlib loads the resulting directory. The model is too inaccurate for moderation.
"""

import argparse
import json
import random
import time
from pathlib import Path
from typing import Any

import torch
from amrlib.graph_processing.amr_loading import load_amr_entries
from amrlib.models.parse_xfm.penman_serializer import PenmanSerializer
from more_itertools import chunked
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from modsieve.policy import AmrParserConfig
from modsieve.rules.amr.graph import get_lemma
from modsieve.rules.amr.parser import AmrParser
from modsieve.text.normalizer import normalize_text
from modsieve.tools.rule_mining.features import read_graph_or_empty
from tests.support.toy_parser import compute_loss, save_amrlib_model

BASE_MODEL = "google-t5/t5-small"
HELD_OUT_COUNT = 40
MAX_TARGET_TOKENS = 96  # Short graphs give the most training signal per second.
BATCH_SIZE = 8
LEARNING_RATE = 1e-3


def train_model(
    model: Any, tokenizer: Any, pairs: list[tuple[str, str]], cpu_seconds: float
) -> float:
    """Train on (sentence, graph) `pairs` for `cpu_seconds`, and return the epochs completed."""
    batches = list(chunked(sorted(pairs, key=lambda pair: len(pair[1])), BATCH_SIZE))
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0.0, fused=True)
    generator = random.Random(0)
    start_time = time.process_time()
    step = 0
    progress = 0.0
    while progress < 1:
        if step % len(batches) == 0:
            generator.shuffle(batches)
        lr_multiplier = min(1, 0.05 + 20 * progress, 2 * (1 - progress))
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * lr_multiplier
        compute_loss(model, tokenizer, batches[step % len(batches)]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        step += 1
        progress = (time.process_time() - start_time) / cpu_seconds
    return step / len(batches)


def extract_label_sets(amr: str | None) -> dict[str, set[object]]:
    """Return the concept lemmas and the labeled edges of a graph."""
    graph = read_graph_or_empty(amr)
    lemmas = list(map(get_lemma, graph.concepts))
    edges = {(lemmas[source], role, lemmas[target]) for source, role, target in graph.edges}
    return {"concept": set(lemmas), "edge": set(edges)}


def evaluate_parser(directory: Path, reference_graphs: dict[str, str]) -> dict[str, float]:
    """Return the fraction of sentences that parse, and the micro-F1 of concepts and edges."""
    parser = AmrParser(AmrParserConfig(model=str(directory)), "cpu")
    graphs = parser.parse_sentences(reference_graphs)
    pairs = [
        (extract_label_sets(graphs[sentence]), extract_label_sets(reference))
        for sentence, reference in reference_graphs.items()
    ]
    metrics = {"parsed": sum(map(bool, graphs.values())) / len(graphs)}
    for key in ("concept", "edge"):
        overlap = sum(len(predicted[key] & expected[key]) for predicted, expected in pairs)
        total = sum(len(predicted[key]) + len(expected[key]) for predicted, expected in pairs)
        metrics[f"{key}_f1"] = 2 * overlap / total
    return metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bank", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--minutes", type=float, default=8, help="CPU time for training")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(BASE_MODEL)
    model = AutoModelForSeq2SeqLM.from_pretrained(BASE_MODEL).eval()  # No dropout in a short run.

    targets = {}
    entries = {}
    for entry in load_amr_entries(str(arguments.bank)):
        serializer = PenmanSerializer(entry)
        target = serializer.get_graph_string()
        if len(tokenizer(target).input_ids) <= MAX_TARGET_TOKENS:
            sentence = normalize_text(serializer.get_meta("snt"))
            targets[sentence] = target
            entries[sentence] = entry
    held_out_sentences = random.Random(0).sample(list(entries), HELD_OUT_COUNT)
    references = {sentence: entries[sentence] for sentence in held_out_sentences}
    pairs = [pair for pair in targets.items() if pair[0] not in references]

    epochs = train_model(model, tokenizer, pairs, 60 * arguments.minutes)
    directory = arguments.output_directory
    save_amrlib_model(model, tokenizer, directory, max_input_tokens=128, max_output_tokens=160)
    metrics = evaluate_parser(directory, references)
    print(json.dumps({"pairs": len(pairs), "epochs": epochs, **metrics}))


if __name__ == "__main__":
    main()
