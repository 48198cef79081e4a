"""The messages between a frontend and the engine."""

from dataclasses import dataclass
from typing import Literal

from modsieve.pipeline.model_io import JudgeInput, JudgeOutput, ScreenInput, ScreenOutput

ModelStage = Literal["screen", "judge", "recheck"]
"""`recheck` is the judge at idle priority, for the drift monitor."""


@dataclass(slots=True)
class InferenceRequest:
    """The windows of one or more posts, for one stage."""

    request_id: int
    """Unique within the engine."""
    runner_id: int
    """Selects the models. During a policy reload, the engine holds two sets."""
    stage: ModelStage
    inputs: ScreenInput | JudgeInput
    post_count: int


@dataclass(slots=True)
class InferenceResult:
    """Exactly one of `output` and `error` is set."""

    request_id: int
    output: ScreenOutput | JudgeOutput | None = None
    error: str | None = None
    """Why the request failed, although the model passes its health check. It has no post text."""
