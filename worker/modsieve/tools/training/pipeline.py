"""The training workflow: pseudo-labels, the judge, distillation, the screen, then calibration."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal

from modsieve.errors import ModsieveError
from modsieve.models.checkpoint import Checkpoint
from modsieve.models.device import select_device, select_training_device
from modsieve.models.hypothesis import Hypothesis
from modsieve.models.judge import Judge
from modsieve.models.loader import load_encoder
from modsieve.models.tensor_files import write_tensor_file
from modsieve.policy import ModelConfig
from modsieve.policy.writer import save_policy
from modsieve.tools.training.augmentation import embed_in_negative_context, inject_typos
from modsieve.tools.training.corpus import (
    Corpus,
    HeldOutSet,
    find_split_files,
    load_corpus,
    sample_by_source,
    sample_texts,
)
from modsieve.tools.training.derived_sources import (
    add_distilled_source,
    add_framed_source,
    add_zero_shot_source,
)
from modsieve.tools.training.exit_heads import fit_exit_heads
from modsieve.tools.training.gates import fit_gate_prototypes
from modsieve.tools.training.recipe import JudgeRecipe, Recipe, ScreenRecipe
from modsieve.tools.training.shipped import build_policies, draft_policy
from modsieve.tools.training.tune_judge import tune_hypothesis
from modsieve.tools.training.tune_screen import tune_screen


def train_policies(
    recipe: Recipe,
    data_directory: Path,
    output_directory: Path,
    *,
    last_stage: Literal["judge", "screen"] | None = None,
    excluded_sources: Collection[str] = (),
    open_only: bool = False,
    device: str = "auto",
) -> Path:
    """Run `recipe`, resuming from the caches and checkpoints in `output_directory / "work"`.

    Args:
        recipe: The models, data mixture and calibration targets.
        data_directory: Has files named `<source>.<train|dev|test>.jsonl.gz`.
        output_directory: Receives one TOML file for each policy, and the tensors in `files`.
        last_stage: Stop after this model, without building policies.
        excluded_sources: Sources not to train on.
        open_only: Also exclude every source that is not in `recipe.open_sources`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`, for every model that runs.

    Returns:
        The directory of the policies, or with `last_stage`, that of the tensor files.

    Raises:
        ModsieveError: If there is no training data, a checkpoint belongs to a run with other
            inputs, or the output cannot be written.
    """
    device_config = select_device(device)
    excluded_sources = set(excluded_sources)
    if open_only:
        excluded_sources |= find_split_files(data_directory, "train").keys() - recipe.open_sources
    work_directory = output_directory / "work"
    tensor_directory = output_directory.absolute() / "files"
    try:
        work_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ModsieveError(f"cannot create {work_directory}: {error.strerror}") from None

    held_out = HeldOutSet(data_directory)
    corpus: Corpus = load_corpus(
        recipe, data_directory, work_directory, held_out, device_config, excluded_sources
    )
    corpus = add_zero_shot_source(recipe, corpus, work_directory, device_config)
    corpus = add_framed_source(recipe, corpus, held_out)

    if last_stage == "screen" and not recipe.distilled_count:
        train_screen(recipe.screen, corpus, work_directory, tensor_directory, device)
        return tensor_directory
    hypothesis_path = train_judge(recipe.judge, corpus, work_directory, tensor_directory, device)
    if last_stage == "judge":
        return tensor_directory
    if recipe.distilled_count:
        corpus = add_distilled_source(
            recipe, corpus, held_out, hypothesis_path, work_directory, device_config
        )
    screen, prototypes_path = train_screen(
        recipe.screen, corpus, work_directory, tensor_directory, device
    )
    if last_stage == "screen":
        return tensor_directory

    draft = draft_policy(recipe, screen, prototypes_path, hypothesis_path)
    policies = build_policies(recipe, draft, corpus, data_directory, work_directory, device_config)
    for policy in policies:
        save_policy(policy, output_directory, f"{policy.name}.toml")
    return output_directory


def train_judge(
    recipe: JudgeRecipe, corpus: Corpus, work_directory: Path, output_directory: Path, device: str
) -> Path:
    """Tune the hypothesis and fit its exit heads. Return its file in `output_directory`."""
    # On a CPU, training in the serving precision lets the adapter compensate for int8 errors.
    device_config = select_device(device)
    if device_config.is_cuda:
        device_config = select_training_device(device)
    encoder = load_encoder(recipe.base, device_config)
    examples = sample_by_source(corpus, recipe)
    hypothesis = tune_hypothesis(
        encoder,
        recipe.hypothesis,
        examples,
        recipe.label_weights,
        recipe.rank,
        work_directory / "judge.pt",
        recipe.steps,
        base_model=recipe.base,
    )
    tensors = {name: tensor.half() for name, tensor in hypothesis.to_tensors().items()}
    if recipe.exit_posts:
        judge = Judge(encoder, hypothesis, list(recipe.label_weights))
        exit_heads = fit_exit_heads(judge, sample_texts(examples, recipe.exit_posts))
        # Exit heads stay in fp32: their weights are too small for fp16.
        tensors |= Hypothesis(recipe.hypothesis, exit_heads=exit_heads).to_tensors()
    return write_tensor_file(output_directory, "hypothesis", tensors, recipe.base)


def train_screen(
    recipe: ScreenRecipe, corpus: Corpus, work_directory: Path, output_directory: Path, device: str
) -> tuple[ModelConfig, Path]:
    """Tune the screen. Return its model and its prototypes file, both in `output_directory`."""
    examples = sample_by_source(corpus, recipe)
    augmented_examples = inject_typos(examples, recipe.typo_fraction)
    augmented_examples += embed_in_negative_context(examples, recipe.context_fraction)
    tuned_screen = tune_screen(
        Checkpoint(recipe.base.model, recipe.base.revision),
        select_training_device(device),
        augmented_examples,
        recipe.label_weights,
        work_directory / "screen.pt",
        recipe.steps,
    )
    weights_path = write_tensor_file(output_directory, "screen", tuned_screen.weights, recipe.base)
    screen = recipe.base.model_copy(update={"weights": weights_path})
    encoder = load_encoder(screen, select_device(device))
    # Gates use only the training rows, because the remaining traffic is reserved for calibration.
    training_corpus = {
        name: sample_by_source({name: source_examples}, recipe)
        for name, source_examples in corpus.items()
    }
    prototypes = dict(tuned_screen.prototypes)
    for gate in recipe.gates:
        prototypes[gate.label] = fit_gate_prototypes(
            gate, prototypes[gate.label], encoder, training_corpus
        )
    return screen, write_tensor_file(output_directory, "prototypes", prototypes, screen)
