"""One function for each `modsieve hypothesis` command."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from modsieve.errors import ModsieveError
from modsieve.models.device import select_device
from modsieve.models.encoder import Encoder
from modsieve.models.hypothesis import Hypothesis, load_hypothesis, save_hypothesis
from modsieve.models.judge import get_nli_head
from modsieve.models.loader import load_encoder
from modsieve.policy import ModelConfig, load_policy
from modsieve.policy.defaults import DEFAULT_JUDGE_MODEL
from modsieve.tools.datasets import LabeledDataset
from modsieve.tools.research.hypotheses import experiments, soft_prompts
from modsieve.tools.research.hypotheses.scoring import DecisionRule
from modsieve.tools.research.model_names import resolve_model
from modsieve.tools.research.tables import StudyTable
from modsieve.tools.research.training_examples import build_training_examples
from modsieve.tools.training.tune_judge import tune_hypothesis


@dataclass(frozen=True)
class JudgeOptions:
    """The NLI model to load. If `model_name` is None, it is the policy's or the default judge."""

    model_name: str | None = None
    device: str = "cpu"
    precision: str = "auto"


def _load_judge(
    options: JudgeOptions, policy_model: ModelConfig | None = None
) -> tuple[ModelConfig, Encoder]:
    model = policy_model or DEFAULT_JUDGE_MODEL
    if options.model_name:
        model = resolve_model(options.model_name)
    encoder = load_encoder(model, select_device(options.device, options.precision))
    get_nli_head(encoder)  # raises unless it is an NLI model
    return model, encoder


def _validate_hypothesis(encoder: Encoder, hypothesis: Hypothesis) -> None:
    hypothesis.validate(encoder.config, len(soft_prompts.list_tokens(encoder, hypothesis.text)))


def _load_tuned(
    source: str, label_name: str, options: JudgeOptions
) -> tuple[ModelConfig, Encoder, Hypothesis]:
    """Load a hypothesis file, or the one that the policy `source` has for `label_name`."""
    path = Path(source)
    text = None
    policy_model = None
    if path.suffix != ".safetensors":
        policy = load_policy(source)
        label = policy.labels.get(label_name)
        if label is None or label.tuned is None:
            raise ModsieveError(f"the policy {source} has no tuned hypothesis for {label_name}")
        path = label.tuned
        text = label.hypothesis
        policy_model = policy.judge
    model, encoder = _load_judge(options, policy_model)
    hypothesis = replace(load_hypothesis(path, model, text), exit_heads={})
    _validate_hypothesis(encoder, hypothesis)
    return model, encoder, hypothesis


def run_ranking(
    dataset: LabeledDataset,
    sentences: Sequence[str],
    metric: str,
    rule: DecisionRule,
    options: JudgeOptions,
) -> StudyTable:
    """Rank untuned `sentences` by `metric`."""
    _, encoder = _load_judge(options)
    evaluator = experiments.HypothesisEvaluator(encoder, dataset, rule)
    return experiments.rank_sentences(evaluator, sentences, metric)


def run_tuning(
    dataset: LabeledDataset,
    text: str,
    output_directory: Path,
    options: JudgeOptions,
    *,
    adapter_rank: int,
    epochs: int,
) -> tuple[Path, StudyTable]:
    """Tune the hypothesis `text`, resuming from a checkpoint in `output_directory` if any.

    Returns:
        The hypothesis file, and its comparison with the untuned sentence on held-out posts.
    """
    split = dataset.split_train_test()
    # fp16 gradients underflow. On a CPU, training uses the serving precision.
    if select_device(options.device).is_cuda:
        options = replace(options, precision="bf16")
    model, encoder = _load_judge(options)
    run_id = hashlib.sha256(repr((model, text, adapter_rank)).encode()).hexdigest()[:12]
    output_directory.mkdir(parents=True, exist_ok=True)
    checkpoint_path = output_directory / f"tuning-{run_id}.pt"
    examples = build_training_examples(split.train, epochs)
    label_weights = {dataset.label_name: 1.0}
    tuned = tune_hypothesis(encoder, text, examples, label_weights, adapter_rank, checkpoint_path)
    path = save_hypothesis(tuned, model, output_directory)
    checkpoint_path.unlink()
    evaluator = experiments.HypothesisEvaluator(encoder, split.test)
    return path, experiments.compare_variants(evaluator, experiments.build_variants(encoder, tuned))


def run_nearest_words(
    source: str, label_name: str, word_count: int, options: JudgeOptions
) -> StudyTable:
    """List the nearest words of each token of `source`, a hypothesis file or a policy."""
    _, encoder, tuned = _load_tuned(source, label_name, options)
    return soft_prompts.find_nearest_words(encoder, tuned, word_count)


def run_ablation(
    source: str,
    dataset: LabeledDataset,
    options: JudgeOptions,
    *,
    mode: str,
    combinations: Sequence[str],
    group_fields: Sequence[str],
    rule: DecisionRule,
) -> list[StudyTable]:
    """Measure the contribution of the tuned tokens of `source`, a hypothesis file or a policy.

    Args:
        source: The tuned hypothesis.
        dataset: The test posts.
        options: The model.
        mode: An `AblationMode`, `all` or `none`.
        combinations: Token selectors, one string for each mixed hypothesis.
        group_fields: `meta` fields by which to break down the accuracy.
        rule: The decision rule.
    """
    _, encoder, tuned = _load_tuned(source, dataset.label_name, options)
    position_sets = [
        soft_prompts.parse_token_positions(encoder, tuned.text, selectors)
        for selectors in combinations
    ]
    variants = experiments.build_variants(encoder, tuned, position_sets)
    evaluator = experiments.HypothesisEvaluator(encoder, dataset, rule)
    # These come first, so that an unknown field fails before any post is scored.
    group_tables = [
        experiments.compare_by_group(evaluator, variants, field) for field in group_fields
    ]
    tables = [experiments.compare_variants(evaluator, variants), *group_tables]
    modes = [candidate for candidate in experiments.ABLATION_MODES if mode in (candidate, "all")]
    if modes:
        tables.append(experiments.ablate_tokens(evaluator, tuned, modes))
    return tables


def mix_hypothesis(
    output_directory: Path,
    options: JudgeOptions,
    *,
    source: str | None,
    label_name: str,
    kept_tokens: str | None,
    text: str | None,
    blends: Mapping[str, Sequence[str]],
) -> Path:
    """Build a hypothesis from untuned, tuned and blended tokens, and return its file.

    Args:
        output_directory: Where to write the file.
        options: The model.
        source: A hypothesis file or a policy. If None, `text` is required.
        label_name: The label whose hypothesis to use, if `source` is a policy.
        kept_tokens: Selectors of the tuned tokens to keep. None keeps all.
        text: The new sentence. None keeps the sentence of `source`.
        blends: For each token selector, the words whose mean embedding replaces it.
    """
    if source:
        model, encoder, tuned = _load_tuned(source, label_name, options)
        positions = list(range(len(soft_prompts.list_tokens(encoder, tuned.text))))
        if kept_tokens:
            positions = soft_prompts.parse_token_positions(encoder, tuned.text, kept_tokens)
        hypothesis = soft_prompts.combine_tokens(encoder, tuned, positions, text)
    else:
        model, encoder = _load_judge(options)
        hypothesis = Hypothesis(text or "")
    hypothesis = soft_prompts.blend_tokens(encoder, hypothesis, blends)
    return save_hypothesis(hypothesis, model, output_directory)


def import_hypothesis(
    tensor_path: Path, text: str, output_directory: Path, options: JudgeOptions
) -> Path:
    """Convert a saved `[tokens, hidden_size]` tensor for `text`, and return the new file.

    Raises:
        ModsieveError: If the file is not such a tensor.
    """
    hypothesis = Hypothesis(text, soft_prompts.read_soft_prompt(tensor_path))
    model, encoder = _load_judge(options)
    _validate_hypothesis(encoder, hypothesis)
    return save_hypothesis(hypothesis, model, output_directory)
