"""HASOC task 1B: classify a post as HATE, OFFN, PRFN or NONE."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import Pipeline, make_pipeline

from modsieve.posts import Post
from modsieve.text.normalizer import normalize_text
from modsieve.tools.rule_mining.features import DEFAULT_FEATURE_COUNT, extract_graph_features

NEGATIVE_CLASS = "NONE"
_extract_ngrams = CountVectorizer(stop_words="english", ngram_range=(1, 3)).build_analyzer()


def select_fine_classes(
    probabilities_by_class: Mapping[str, ArrayLike],
    offensive_probabilities: ArrayLike | None = None,
) -> list[str]:
    """Return the most probable class of every post, or NONE if the post is not offensive.

    Args:
        probabilities_by_class: Each one-against-rest model's probabilities, [num_posts].
        offensive_probabilities: A post is offensive if this reaches 0.5. It defaults to the
            maximum over the classes.
    """
    class_names = np.array(list(probabilities_by_class))
    probabilities = np.array(list(probabilities_by_class.values()))
    if offensive_probabilities is None:
        offensive_probabilities = probabilities.max(0)
    is_offensive = np.asarray(offensive_probabilities) >= 0.5
    classes = np.where(is_offensive, class_names[probabilities.argmax(0)], NEGATIVE_CLASS)
    return list(map(str, classes))


def _extract_features(post: Post) -> list[str]:
    edges = [feature for feature in extract_graph_features(post.amr, max_edges=1) if ":" in feature]
    return [*_extract_ngrams(normalize_text(post.text)), *edges]


def fit_forest(posts: Sequence[Post], classes: Sequence[str]) -> Pipeline:
    """Fit a random forest on word n-grams and AMR edges. Its `predict` takes posts."""
    return make_pipeline(
        CountVectorizer(analyzer=_extract_features, max_features=DEFAULT_FEATURE_COUNT),
        RandomForestClassifier(class_weight="balanced", random_state=0),
    ).fit(posts, classes)
