"""Refits a label's middle-layer prototypes as gates, which separate it from background traffic.

A middle layer that is trained to classify spends its capacity on hard negatives, such as quoted
hate, and its errors then exit early. A gate exits background posts, and leaves hard negatives to
the judge.
"""

from collections.abc import Iterable

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional

from modsieve.models.encoder import Encoder
from modsieve.models.screen import pool_layers
from modsieve.tools.training.corpus import Corpus, sample_texts
from modsieve.tools.training.recipe import GateRecipe


def fit_gate_prototypes(
    gate: GateRecipe, prototypes: Tensor, encoder: Encoder, corpus: Corpus
) -> Tensor:
    """Return `[layers, 2, hidden_size]` prototypes, or the input if `corpus` lacks a class.

    The first layer's pair is kept for token attribution, and the last layer's for the decision.
    """

    def sample_class(sources: Iterable[str], value: int) -> list[str]:
        examples = (
            example
            for name in sources
            for example in corpus.get(name, ())
            if example.labels.get(gate.label) == value
        )
        return sample_texts(examples, gate.posts_per_class)

    negative_texts = sample_class(gate.background_sources, 0)
    positive_texts = sample_class(corpus, 1)
    if not negative_texts or not positive_texts:
        return prototypes
    features = functional.normalize(pool_layers(encoder, negative_texts + positive_texts), dim=-1)
    y_true = [0] * len(negative_texts) + [1] * len(positive_texts)
    pairs = functional.normalize(prototypes.float(), dim=-1)
    for index in range(1, len(pairs) - 1):
        model = LogisticRegression(C=10, max_iter=500).fit(features[:, index].numpy(), y_true)
        direction = functional.normalize(torch.tensor(model.coef_).float())[0]
        # Keep the pair's distance, and the component of its center orthogonal to `direction`.
        offset = direction * pairs[index].diff(dim=0).norm() / 2
        center = pairs[index].mean(0)
        center -= (center @ direction) * direction
        pairs[index] = torch.stack([center - offset, center + offset])
    return pairs
