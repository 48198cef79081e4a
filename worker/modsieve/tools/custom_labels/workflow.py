"""`label add`: trains a label, saves it in a policy, and reports its expected quality and cost."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from modsieve.errors import ModsieveError
from modsieve.models.config import DeviceConfig
from modsieve.models.device import select_device
from modsieve.models.hypothesis import Hypothesis, load_hypothesis, save_hypothesis
from modsieve.models.tensor_files import write_tensor_file
from modsieve.moderator import Moderator
from modsieve.policy import Label, ModelConfig, Policy, load_policy
from modsieve.policy.defaults import DEFAULT_JUDGE_MODEL, DEFAULT_SCREEN_MODEL
from modsieve.policy.writer import check_not_shipped
from modsieve.tools.custom_labels.feature_extractors import (
    JudgeFeatureExtractor,
    ScreenFeatureExtractor,
)
from modsieve.tools.custom_labels.policy_editor import check_label_replaceable, write_label
from modsieve.tools.custom_labels.request import LabelRequest, build_label_settings
from modsieve.tools.custom_labels.trainer import (
    TrainedLabel,
    train_from_examples,
    train_from_pseudo_labels,
    train_zero_shot,
)
from modsieve.tools.custom_labels.training_set import (
    build_from_examples,
    build_from_pseudo_labels,
    load_background_texts,
    sample_traffic_windows,
)
from modsieve.tools.metrics import ClassificationMetrics
from modsieve.verdicts import PolicyId

TrainingSource = Literal["sentence", "traffic", "examples"]

_MAX_ZERO_SHOT_TEXTS = 300
_MAX_TIMED_TEXTS = 128
_MIN_PSEUDO_LABELS_PER_CLASS = 10
_LOW_MACRO_F1 = 0.8
_HIGH_FLAG_RATE = 0.05


@dataclass(frozen=True, kw_only=True)
class LabelReport:
    """The command's JSON output. Rates and speeds are for the traffic, or for built-in posts."""

    schema: Literal[1] = 1
    label: str
    policy: PolicyId
    learned_from: TrainingSource
    hypothesis: str | None
    screen: str | None
    screen_aurocs: dict[str, float]
    quality: ClassificationMetrics | None
    """Cross-validated. If `learned_from` is `traffic`, it measures agreement with the judge."""
    flagged: float
    judged: float
    mean_layer: float | None
    posts_a_second_before: float
    posts_a_second: float
    changes: list[str]
    """The files that were written, and the edits to the policy file."""
    new_models: list[str]
    """The models that the policy did not use before."""
    notes: list[str]


def add_label(
    policy_path: Path, request: LabelRequest, device: str = "auto", precision: str = "auto"
) -> LabelReport:
    """Train a label and add it to a policy, without changing the other labels' results.

    Args:
        policy_path: The TOML file. It is replaced last and atomically.
        request: The label. A label with the same name is replaced.
        device: As in `select_device`.
        precision: As in `select_device`.

    Raises:
        ModsieveError: If the label cannot be trained or saved. The policy is then unchanged.
    """
    policy_path = policy_path.absolute()
    check_not_shipped(policy_path)
    policy = load_policy(policy_path)
    check_label_replaceable(policy_path, policy, request.name)
    notes: list[str] = []
    traffic_windows = sample_traffic_windows(request.traffic)
    device_config = select_device(device, precision)
    source, trained_label = _train_label(policy, request, traffic_windows, device_config, notes)

    timed_texts = (traffic_windows or load_background_texts())[:_MAX_TIMED_TEXTS]
    moderator = Moderator.load(policy, device=device, precision=precision)
    previous_seconds_per_post = _measure_seconds_per_post(moderator, timed_texts)
    changes = _save_label(policy_path, policy, request, trained_label)

    saved_policy = load_policy(policy_path)
    new_models = [
        _format_model(model)
        for model in saved_policy.list_models()
        if model not in policy.list_models()
    ]
    for model_name in new_models:
        notes.append(
            f"The policy now needs a model that it did not use before ({model_name}). An image or "
            "offline cache may lack it: rebuild the image, or run `modsieve policy fetch` there."
        )
    notes.extend(_generate_advice(source, trained_label, has_traffic=bool(traffic_windows)))
    screen = trained_label.screen
    mean_exit_layer = trained_label.mean_exit_layer
    return LabelReport(
        label=request.name,
        policy=saved_policy.id,
        learned_from=source,
        hypothesis=saved_policy.labels[request.name].hypothesis,
        screen=_format_model(screen.extractor.model) if screen else None,
        screen_aurocs={
            _format_model(model): round(auroc, 4)
            for model, auroc in trained_label.screen_aurocs.items()
        },
        quality=trained_label.metrics,
        flagged=round(trained_label.flag_rate, 4),
        judged=round(trained_label.judge_rate, 4),
        mean_layer=None if mean_exit_layer is None else round(mean_exit_layer, 2),
        posts_a_second_before=round(1 / previous_seconds_per_post, 1),
        posts_a_second=round(1 / (previous_seconds_per_post + trained_label.seconds_per_post), 1),
        changes=changes,
        new_models=new_models,
        notes=notes,
    )


def _train_label(
    policy: Policy,
    request: LabelRequest,
    traffic_windows: list[str],
    device_config: DeviceConfig,
    notes: list[str],
) -> tuple[TrainingSource, TrainedLabel]:
    if request.examples:
        training_set = build_from_examples(request.examples, request.name, traffic_windows, notes)
        judge = _load_judge(policy, request, device_config)
        screens = _load_screens(policy, device_config)
        return "examples", train_from_examples(training_set, screens, judge, request.name, notes)

    judge = _load_judge(policy, request, device_config)
    if judge is None:
        raise ModsieveError(f"the label {request.name} needs a hypothesis or examples")
    if traffic_windows:
        screens = _load_screens(policy, device_config)
        training_set = build_from_pseudo_labels(
            judge, screens[-1], traffic_windows, request.judge_sample_size
        )
        positive_count = training_set.targets.sum()
        negative_count = training_set.is_trainable.sum() - positive_count
        if min(positive_count, negative_count) >= _MIN_PSEUDO_LABELS_PER_CLASS:
            return "traffic", train_from_pseudo_labels(training_set, screens, judge)
        notes.append(
            f"Of {len(training_set.texts):,} posts, the judge confidently labeled "
            f"{positive_count:,} positive and {negative_count:,} negative, but prototypes need "
            f"{_MIN_PSEUDO_LABELS_PER_CLASS} per class. Supply more traffic, another hypothesis "
            "or examples."
        )
    background_texts = (traffic_windows or load_background_texts())[:_MAX_ZERO_SHOT_TEXTS]
    return "sentence", train_zero_shot(judge, background_texts)


def _load_judge(
    policy: Policy, request: LabelRequest, device_config: DeviceConfig
) -> JudgeFeatureExtractor | None:
    model = policy.judge or DEFAULT_JUDGE_MODEL
    if request.tuned_path:
        hypothesis = load_hypothesis(request.tuned_path, model, request.hypothesis)
        hypothesis = replace(hypothesis, exit_heads={})  # they estimate the previous output head
    elif request.hypothesis:
        hypothesis = Hypothesis(request.hypothesis)
    elif policy.judge:
        subject = request.name.replace("_", " ").replace("-", " ")
        hypothesis = Hypothesis(f"This text is about {subject}.")
    else:
        return None
    return JudgeFeatureExtractor(model, device_config, hypothesis, request.name)


def _load_screens(policy: Policy, device_config: DeviceConfig) -> list[ScreenFeatureExtractor]:
    """Load the policy's screen and an untuned one: tuning on hate can degrade other subjects."""
    models = dict.fromkeys(filter(None, (policy.screen, DEFAULT_SCREEN_MODEL)))
    return [ScreenFeatureExtractor(model, device_config) for model in models]


def _measure_seconds_per_post(moderator: Moderator, texts: Sequence[str]) -> float:
    moderator.warm_up()
    start_time = time.perf_counter()
    moderator.classify(texts)
    return (time.perf_counter() - start_time) / len(texts)


def _save_label(
    policy_path: Path, policy: Policy, request: LabelRequest, trained_label: TrainedLabel
) -> list[str]:
    """Write the tensor files and then the policy file. Return a description of the changes."""
    directory = policy_path.parent
    hypothesis = trained_label.hypothesis
    supplied_text = hypothesis.text if hypothesis and request.tuned_path else request.hypothesis
    settings = build_label_settings(request, supplied_text, policy.labels.get(request.name))
    tensor_paths = {}
    new_judge = None
    if trained_label.screen:
        screen_model = trained_label.screen.extractor.model
        tensors = {request.name: trained_label.screen.prototypes}
        tensor_paths["prototypes"] = write_tensor_file(
            directory, "prototypes", tensors, screen_model
        )
        if screen_model != policy.screen:
            settings["screen"] = screen_model
    if hypothesis:
        settings["hypothesis"] = hypothesis.text
        judge_model = policy.judge or DEFAULT_JUDGE_MODEL
        if hypothesis.to_tensors():
            tensor_paths["tuned"] = save_hypothesis(hypothesis, judge_model, directory)
        if not policy.judge:
            new_judge = judge_model
    label = Label(calibration=trained_label.calibration, **(settings | tensor_paths))
    edits = write_label(policy_path, policy, request.name, label, new_judge)
    return [*(f"wrote {path.name}" for path in tensor_paths.values()), *edits]


def _format_model(model: ModelConfig) -> str:
    return f"{Path(model.model).name}, {'tuned' if model.weights else 'untuned'}"


def _generate_advice(
    source: TrainingSource, trained_label: TrainedLabel, *, has_traffic: bool
) -> Iterator[str]:
    if source == "sentence":
        yield "Every post now reaches the judge. With --traffic or --examples, most skip it."
    if source != "examples":
        yield (
            "The hypothesis has not been evaluated on labeled posts. Test it with "
            "`modsieve classify`, or pass --examples."
        )
    metrics = trained_label.metrics
    if metrics and metrics.macro_f1 and metrics.macro_f1.value < _LOW_MACRO_F1:
        yield "The quality is low. Add examples that resemble the misclassified posts."
    if trained_label.flag_rate > _HIGH_FLAG_RATE:
        yield (
            f"The label flags {trained_label.flag_rate:.0%} of background posts: check for false "
            "positives."
        )
    if source == "examples" and not has_traffic:
        yield (
            "The rates were estimated on built-in posts, and will be higher on your traffic. Pass "
            "a sample with --traffic to lower them and to measure them."
        )
