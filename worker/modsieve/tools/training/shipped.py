"""Assembles and calibrates the recipe's policies from trained tensor files."""

from collections.abc import Iterator
from pathlib import Path

from modsieve.engine.model_runner import TorchModelRunner
from modsieve.file_utils import write_atomically
from modsieve.models.config import DeviceConfig
from modsieve.models.tensor_files import read_tensor_file
from modsieve.moderator import Moderator
from modsieve.policy import SHIPPED_DIRECTORY, ModelConfig, Policy
from modsieve.posts import Post
from modsieve.text.normalizer import normalize_text
from modsieve.tools.calibration.policy_fit import fit_policy
from modsieve.tools.calibration.score_collection import TRAFFIC_JUDGE_FRACTION, collect_scores
from modsieve.tools.training.corpus import (
    Corpus,
    Example,
    find_split_files,
    read_source,
    sample_by_source,
)
from modsieve.tools.training.phrases import generate_synthetic_examples
from modsieve.tools.training.recipe import PolicyRecipe, Recipe
from modsieve.tools.training.weak_labels import fill_unknown_labels
from modsieve.tools.training.zero_shot import apply_zero_shot_labels


def draft_policy(
    recipe: Recipe, screen: ModelConfig, prototypes_path: Path, hypothesis_path: Path
) -> Policy:
    """Return an uncalibrated policy in which every label uses every stage.

    The shipped rules are copied beside `prototypes_path`, unless a `rules.toml` is already there.
    """
    rules_path = prototypes_path.with_name("rules.toml")
    if not rules_path.exists():
        write_atomically(rules_path, (SHIPPED_DIRECTORY / "files" / rules_path.name).read_bytes())
    prototypes = read_tensor_file(prototypes_path, "prototypes", screen)
    layer_count = len(next(iter(prototypes.values())))
    identity_calibration = {"screen": [(1, 0)] * layer_count, "exits": [(0, 1)] * layer_count}
    labels = {
        name: {
            **settings,
            "prototypes": prototypes_path,
            "hypothesis": recipe.judge.hypothesis,
            "tuned": hypothesis_path,
            "calibration": identity_calibration | settings.get("calibration", {}),
        }
        for name, settings in recipe.labels.items()
    }
    return Policy.model_validate(
        {
            "name": "draft",
            "screen": screen,
            "judge": recipe.judge.base,
            "rules": [rules_path],
            "labels": labels,
        }
    )


def build_policies(
    recipe: Recipe,
    draft: Policy,
    corpus: Corpus,
    data_directory: Path,
    work_directory: Path,
    device_config: DeviceConfig,
) -> Iterator[Policy]:
    """Yield the recipe's policies, calibrated on one set of scores from `draft`."""
    moderator = Moderator(TorchModelRunner(draft, device_config))
    posts = _load_development_posts(recipe, data_directory, work_directory, device_config)
    posts += _generate_synthetic_posts(recipe)
    scores = collect_scores(moderator, posts)
    traffic = _load_unseen_traffic(recipe, data_directory, corpus)
    traffic_scores = collect_scores(moderator, traffic, TRAFFIC_JUDGE_FRACTION) if traffic else {}
    for name, policy_recipe in recipe.policies.items():
        policy = _select_stages(draft.with_overrides(name=name), policy_recipe)
        yield fit_policy(policy, policy_recipe.targets, posts, scores, traffic_scores)


def _select_stages(draft: Policy, policy_recipe: PolicyRecipe) -> Policy:
    if not policy_recipe.judged_labels:
        overrides = {"judge": True, "hypothesis": None, "tuned": None}
        return draft.with_overrides(judge=None, labels=dict.fromkeys(draft.labels, overrides))
    labels = {name: {"judge": name in policy_recipe.judged_labels} for name in draft.labels}
    return draft.with_overrides(labels=labels)


def _load_development_posts(
    recipe: Recipe, data_directory: Path, work_directory: Path, device_config: DeviceConfig
) -> list[Post]:
    """Return the recipe's development rows, with its pseudo-labels filled in."""
    row_counts = recipe.calibration.row_counts
    posts = []
    for name, path in find_split_files(data_directory, "dev").items():
        if name in row_counts:
            posts += read_source(path, recipe.meta_labels)[: row_counts[name]]
    examples = []
    for post in posts:
        text = normalize_text(post.text)
        examples.append(Example(text, fill_unknown_labels(text, post.labels, None)))
    corpus = apply_zero_shot_labels(recipe, {"dev": examples}, work_directory, device_config)
    for post, example in zip(posts, corpus["dev"], strict=True):
        for name in example.labels.keys() & recipe.calibration.pseudo_labels:
            post.labels[name] = int(example.labels[name])
    return posts


def _generate_synthetic_posts(recipe: Recipe) -> list[Post]:
    """Return about `calibration.written` posts, which have only the pseudo-labels."""
    settings = recipe.calibration
    if not settings.synthetic_count:
        return []
    examples = list(generate_synthetic_examples(seed=1))
    stride = max(1, len(examples) // settings.synthetic_count)
    return [
        Post(text, labels={name: labels[name] for name in settings.pseudo_labels if name in labels})
        for text, labels in examples[::stride]
    ]


def _load_unseen_traffic(recipe: Recipe, data_directory: Path, corpus: Corpus) -> list[Post]:
    """Return the traffic source's posts that neither model was trained on."""
    path = find_split_files(data_directory, "train").get(recipe.calibration.traffic_source)
    if path is None:
        return []
    training_texts = {
        example.text
        for stage in (recipe.screen, recipe.judge)
        for example in sample_by_source(corpus, stage)
    }
    return [post for post in read_source(path) if normalize_text(post.text) not in training_texts]
