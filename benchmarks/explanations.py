"""Measures span evidence: agreement with annotated spans, and the effect of deleting it.

python -m benchmarks.explanations DATA [--policy default]
"""

import argparse
import random
import re
from pathlib import Path

import numpy as np

from modsieve import Moderator
from modsieve.reading import read_posts


def get_evidence_offsets(verdict, label_names=None):
    """Return the character offsets in the span evidence of `label_names`, or of all labels."""
    offsets = set()
    for name in label_names or verdict.labels:
        for evidence in verdict.labels[name].evidence:
            if evidence.kind == "span":
                offsets.update(range(evidence.start, evidence.end))
    return offsets


def get_word_indices(text, offsets):
    """Return the indices of the whitespace-separated words that contain any of `offsets`."""
    words = re.finditer(r"\S+", text)
    return {index for index, word in enumerate(words) if offsets & set(range(*word.span()))}


def compute_set_f1(predicted, expected):
    if not predicted and not expected:
        return 1.0
    return 2 * len(predicted & expected) / (len(predicted) + len(expected))


def compute_mean_score(verdicts, label):
    return np.mean([verdict.labels[label].score for verdict in verdicts])


def delete_words(words, indices):
    return " ".join(word for index, word in enumerate(words) if index not in indices)


def print_character_f1(moderator, posts):
    scores = []
    flagged_scores = []
    for post, verdict in zip(posts, moderator.classify(posts), strict=True):
        expected = {offset for span in post.meta["spans"] for offset in range(*span)}
        score = compute_set_f1(get_evidence_offsets(verdict), expected)
        scores.append(score)
        if verdict.labels["offensive"].flagged:
            flagged_scores.append(score)
    print(
        f"toxicspans.dev: character F1 {np.mean(scores):.3f} on all {len(posts)} posts, "
        f"{np.mean(flagged_scores):.3f} on the {len(flagged_scores)} flagged"
    )


def print_token_f1(moderator, posts):
    posts = [post for post in posts if any(post.meta["rationale"])]
    scores = []
    for post, verdict in zip(posts, moderator.classify(posts), strict=True):
        predicted = get_word_indices(post.text, get_evidence_offsets(verdict))
        scores.append(compute_set_f1(predicted, set(np.flatnonzero(post.meta["rationale"]))))
    print(f"hatexplain.test: token F1 {np.mean(scores):.3f} on {len(posts)} posts with rationales")


def print_deletion_effect(moderator, posts, label):
    """Compare deleting the evidence with deleting the same number of random words."""
    generator = random.Random(0)
    flagged_verdicts = []
    without_evidence = []
    without_random_words = []
    for post, verdict in zip(posts, moderator.classify(posts), strict=True):
        evidence_indices = get_word_indices(post.text, get_evidence_offsets(verdict, [label]))
        if not evidence_indices:
            continue
        words = post.text.split()
        random_indices = generator.sample(range(len(words)), len(evidence_indices))
        flagged_verdicts.append(verdict)
        without_evidence.append(delete_words(words, evidence_indices))
        without_random_words.append(delete_words(words, random_indices))
    original_score = compute_mean_score(flagged_verdicts, label)
    evidence_score = compute_mean_score(moderator.stream(without_evidence), label)
    random_score = compute_mean_score(moderator.stream(without_random_words), label)
    print(
        f"{label} on {len(flagged_verdicts)} flagged posts: mean score {original_score:.2f}; "
        f"without the evidence {evidence_score:.2f}; "
        f"without as many random words {random_score:.2f}"
    )


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--policy", default="default")
    options = parser.parse_args()
    moderator = Moderator.load(options.policy)
    span_posts = list(read_posts(options.data_directory / "toxicspans.dev.jsonl.gz"))
    rationale_posts = list(read_posts(options.data_directory / "hatexplain.test.jsonl.gz"))
    print_character_f1(moderator, span_posts)
    print_token_f1(moderator, rationale_posts)
    print_deletion_effect(moderator, span_posts[:300], "offensive")
    print_deletion_effect(moderator, rationale_posts[:400], "hate")


if __name__ == "__main__":
    main()
