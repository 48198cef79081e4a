"""Groups a dataset's posts by a `meta` field."""

import numpy as np

from modsieve.array_types import BoolArray
from modsieve.tools.datasets import LabeledDataset
from modsieve.tools.evaluation.slices import check_field, group_by_field


def build_group_masks(dataset: LabeledDataset, field: str) -> dict[str, BoolArray]:
    """Return a row mask for each of `modsieve eval`'s slices of `field`, sorted by value.

    Raises:
        ModsieveError: If no post has the field.
    """
    check_field(dataset.posts, field)
    all_indices = np.arange(len(dataset.posts))
    groups = group_by_field(dataset.posts, field)
    return {value: np.isin(all_indices, groups[value]) for value in sorted(groups)}
