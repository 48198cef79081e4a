"""Loads a policy's models onto the device, and runs them on the engine's batches."""

from collections import defaultdict
from collections.abc import Generator
from dataclasses import replace
from functools import cached_property

import numpy as np
from torch import Tensor

from modsieve.engine.request import ModelStage
from modsieve.errors import PolicyError
from modsieve.models.config import DeviceConfig
from modsieve.models.hypothesis import Hypothesis, load_hypothesis
from modsieve.models.judge import Judge
from modsieve.models.loader import (
    ensure_converted_model,
    load_encoder,
    read_encoder_config,
    read_tokenizer,
)
from modsieve.models.screen import Screen
from modsieve.models.tensor_files import read_tensor_file
from modsieve.pipeline.model_io import JudgeInput, JudgeOutput, ScreenInput, ScreenOutput
from modsieve.pipeline.pipeline import WARM_UP_TEXTS, PipelineSpec
from modsieve.policy import ModelConfig, Policy
from modsieve.rules.rule_engine import load_policy_rules


class TorchModelRunner:
    """The `ModelRunner` for real models. The judge is validated now, and loaded at first use.

    Raises:
        ModelError: If a model cannot be downloaded or converted.
        PolicyError: If one of the policy's files is invalid.
    """

    def __init__(self, policy: Policy, device_config: DeviceConfig) -> None:
        self.policy = policy
        self.device_config = device_config
        self.screens = _load_screens(policy, device_config)
        self._hypotheses = _load_hypotheses(policy, device_config)
        self._label_indices = {name: index for index, name in enumerate(policy.labels)}

    def build_pipeline_spec(self) -> PipelineSpec:
        """Read the rest of the policy's files, for the frontends."""
        tokenizers = [
            (screen.encoder.tokenizer.to_str(), screen.label_names) for screen in self.screens
        ]
        rules = load_policy_rules(self.policy)
        _ = self.policy.id  # cache the version while the files are as they were read
        return PipelineSpec(self.policy, rules, tokenizers, str(self.device_config.device))

    @cached_property
    def judges(self) -> list[Judge]:
        """One for each distinct hypothesis. A short run may never need them."""
        if not (self.policy.judge and self._hypotheses):
            return []
        encoder = load_encoder(self.policy.judge, self.device_config)
        if not self.device_config.is_cuda:
            return [Judge(encoder, *entry) for entry in self._hypotheses.items()]
        judges = []
        for hypothesis, label_names in self._hypotheses.items():
            adapters = hypothesis.to_device(self.device_config).adapters
            judge = Judge(
                encoder.merge_adapters(adapters), replace(hypothesis, adapters={}), label_names
            )
            judge.capture_graphs()
            judges.append(judge)
        return judges

    def run_screen(self, inputs: ScreenInput) -> ScreenOutput:
        """Run each screen model on its labels' columns."""
        shape = inputs.label_mask.shape
        merged = ScreenOutput(
            log_odds=np.zeros(shape, np.float32),
            exit_layer=np.zeros(shape, np.int64),
            has_exited=np.zeros(shape, np.bool_),
            similarities=np.zeros((*shape, 2), np.float32),
            token_margins=(),
        )
        for screen, token_ids in zip(self.screens, inputs.token_ids, strict=True):
            columns = [self._label_indices[name] for name in screen.label_names]
            output = screen.score_windows(
                ScreenInput(
                    inputs.token_counts,
                    (token_ids,),
                    inputs.label_mask[:, columns],
                    inputs.window_penalty[:, columns],
                    inputs.exit_shifts[:, columns],
                )
            )
            merged.log_odds[:, columns] = output.log_odds
            merged.exit_layer[:, columns] = output.exit_layer
            merged.has_exited[:, columns] = output.has_exited
            merged.similarities[:, columns] = output.similarities
            merged.token_margins += output.token_margins
        return merged

    def run_judge(self, inputs: JudgeInput) -> Generator[None, None, JudgeOutput]:
        """Run one pass for each hypothesis. On a CPU, yield between layers."""
        logits = np.zeros(inputs.logit_thresholds.shape, np.float32)
        for judge in self.judges:
            columns = [self._label_indices[name] for name in judge.label_names]
            thresholds = inputs.logit_thresholds[:, columns]
            rows = np.flatnonzero((thresholds < np.inf).any(axis=1))
            cells = (rows[:, None], columns)
            arguments = (inputs.premises[rows].tolist(), thresholds[rows])
            if self.device_config.is_cuda:  # a batch takes milliseconds, so it runs as one step
                logits[cells] = judge.compute_logits(*arguments)
            else:
                logits[cells] = yield from judge.iter_layers(*arguments)
        return JudgeOutput(logits)

    def check_health(self, stage: ModelStage) -> None:
        """Run the stage's models on built-in text. This also loads and warms them."""
        if stage != "screen":
            for judge in self.judges:
                judge.compute_logits(WARM_UP_TEXTS)
            return
        shape = (len(WARM_UP_TEXTS), len(self.policy.labels))
        inputs = ScreenInput(
            token_counts=np.zeros(len(WARM_UP_TEXTS), np.int64),
            token_ids=tuple(screen.encoder.tokenize(WARM_UP_TEXTS) for screen in self.screens),
            label_mask=np.ones(shape, np.bool_),
            window_penalty=np.zeros(shape, np.float32),
            exit_shifts=np.zeros((*shape, 2), np.float32),
        )
        self.run_screen(inputs)

    def warm_up(self) -> None:
        """Load and run every model, so that the first real post is not slow."""
        self.check_health("screen")
        self.check_health("judge")


def _load_screens(policy: Policy, device_config: DeviceConfig) -> list[Screen]:
    prototypes: dict[ModelConfig, dict[str, Tensor]] = defaultdict(dict)
    for name, label in policy.labels.items():
        model = label.screen or policy.screen
        if label.prototypes and model:
            tensors = read_tensor_file(label.prototypes, "prototypes", model)
            if name not in tensors:
                raise PolicyError(
                    f"{label.prototypes} has prototypes for {sorted(tensors)}, not {name}"
                )
            prototypes[model][name] = tensors[name]
    calibrations = {name: label.calibration for name, label in policy.labels.items()}
    return [
        Screen(load_encoder(model, device_config), model_prototypes, calibrations)
        for model, model_prototypes in prototypes.items()
    ]


def _load_hypotheses(policy: Policy, device_config: DeviceConfig) -> dict[Hypothesis, list[str]]:
    """Return each distinct hypothesis, validated, with the labels that share it."""
    label_names = defaultdict(list)
    for name, label in policy.labels.items():
        if label.hypothesis and policy.is_judged(name):
            label_names[label.hypothesis, label.tuned].append(name)
    if not (policy.judge and label_names):
        return {}
    directory = ensure_converted_model(policy.judge, device_config)
    config = read_encoder_config(directory)
    tokenizer = read_tokenizer(directory)
    hypotheses = {}
    for (text, tuned_path), names in label_names.items():
        hypothesis = Hypothesis(text)
        if tuned_path:
            hypothesis = load_hypothesis(tuned_path, policy.judge, text)
        try:
            hypothesis.validate(config, len(tokenizer.encode(text, add_special_tokens=False)))
        except PolicyError as error:
            raise PolicyError(f"labels.{names[0]}: {error}") from None
        hypotheses[hypothesis] = names
    return hypotheses
