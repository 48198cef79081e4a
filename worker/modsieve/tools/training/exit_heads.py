"""Fits the judge's early-exit heads.

Each head is a ridge regression from one layer's mean-pooled hidden state to the final logit.
"""

from collections.abc import Sequence

import numpy as np
import torch
from more_itertools import chunked
from sklearn.linear_model import RidgeCV
from torch import Tensor

from modsieve.array_types import Int64Array
from modsieve.models.hypothesis import ExitHead
from modsieve.models.judge import Judge
from modsieve.models.packed_batch import PackedBatch
from modsieve.models.parallel import parallel_map, split_balanced_batches
from modsieve.text.windows import estimate_tokens
from modsieve.tools.progress import track_progress

# In twelfths of the model's depth. Layers in the first third predict the logit too poorly.
_EXIT_DEPTHS = range(4, 12)


def fit_exit_heads(judge: Judge, texts: Sequence[str]) -> dict[int, dict[str, ExitHead]]:
    """Return `Hypothesis.exit_heads` for the judge's labels. `texts` need no labels."""
    config = judge.encoder.config
    device_config = judge.encoder.device_config
    layer_indices = sorted({max(1, config.num_layers * depth // 12) - 1 for depth in _EXIT_DEPTHS})
    features = {index: torch.empty(len(texts), config.hidden_size) for index in layer_indices}
    logits = torch.empty(len(texts), len(judge.label_names))

    @torch.inference_mode()
    def collect_batch(rows: Int64Array) -> None:
        row_indices = torch.from_numpy(rows)

        def store_means(index: int, hidden_states: Tensor, batch: PackedBatch) -> None:
            if index in features:
                features[index][row_indices] = batch.mean_pool(hidden_states).cpu()

        logits[row_indices] = judge.forward([texts[row] for row in rows], store_means).cpu()

    batches = split_balanced_batches(list(map(estimate_tokens, texts)), device_config)
    batch_groups = list(chunked(batches, device_config.thread_count))
    for batch_group in track_progress(batch_groups, "exit heads"):
        parallel_map(collect_batch, batch_group, device_config)
    return {
        index: dict(zip(judge.label_names, _fit_ridge_heads(layer_features, logits), strict=True))
        for index, layer_features in features.items()
    }


def _fit_ridge_heads(features: Tensor, logits: Tensor) -> list[ExitHead]:
    """Return one head for each column of `logits`, with its leave-one-out error as `stddev`."""
    feature_stddevs = features.double().std(0).clamp(min=1e-6).numpy()
    ridge = RidgeCV(np.geomspace(10, 3000, 6), store_cv_results=True)
    ridge.fit(features.double().numpy() / feature_stddevs, logits.double().numpy())
    squared_errors = ridge.cv_results_.mean(0)  # [labels, alphas]
    stddevs = np.sqrt(squared_errors[:, squared_errors.mean(0).argmin()])
    weights = np.atleast_2d(ridge.coef_) / feature_stddevs
    rows = torch.tensor(np.c_[weights, ridge.intercept_, stddevs], dtype=torch.float32)
    return [ExitHead(row[:-2], row[-2], row[-1]) for row in rows]
