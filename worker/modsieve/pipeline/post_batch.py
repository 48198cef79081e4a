"""The state of a batch of posts between stages. It stays in the frontend process."""

from dataclasses import dataclass

import numpy as np

from modsieve.array_types import BoolArray, Float32Array, Float64Array, Int64Array
from modsieve.pipeline.model_io import ScreenOutput, WindowArrays
from modsieve.pipeline.ragged_array import gather_ranges
from modsieve.posts import Post
from modsieve.rules.rule_engine import RuleResult
from modsieve.text.edits import Span
from modsieve.verdicts import STAGES

RULES_STAGE = STAGES.index("rules")
SCREEN_STAGE = STAGES.index("screen")
JUDGE_STAGE = STAGES.index("judge")


@dataclass(slots=True)
class PostState:
    """One preprocessed post."""

    post: Post
    text: str
    """Normalized, with masked spans replaced by spaces."""
    windows: list[Span]
    """Spans of `text`. There is at least one."""
    language: str | None
    rule_result: RuleResult | None = None
    incomplete_reason: str | None = None
    """Why the models did not read all of the post. Its action is then at least `review`."""

    def get_window_text(self, window_index: int) -> str:
        """Return the text of one window."""
        start, end = self.windows[window_index]
        return self.text[start:end]


@dataclass
class WindowScores(WindowArrays):
    """The current result for every window and label. Fields are `[windows, labels]`."""

    log_odds: Float64Array
    stage: Int64Array
    """Index into `STAGES`."""
    penalty: Float32Array
    is_rule_flagged: BoolArray
    """A rule flagged the post, which decides the label."""
    is_rule_matched: BoolArray
    """A flagging rule matched the post. It is an input to the label's vote, if there is one."""
    is_pending: BoolArray
    """The pair is waiting for the judge."""
    judge_logits: Float32Array
    community_indices: Int64Array
    """`[windows]`: index into the community axes of `LabelTable`."""


@dataclass
class PostBatch:
    """Posts and their scores. Post `i` has rows `window_offsets[i]:window_offsets[i + 1]`."""

    states: list[PostState]
    window_offsets: Int64Array
    scores: WindowScores
    screen_output: ScreenOutput | None = None

    def __len__(self) -> int:
        return len(self.states)

    @property
    def first_windows(self) -> Int64Array:
        """The row of each post's first window."""
        return self.window_offsets[:-1]

    @property
    def post_indices(self) -> Int64Array:
        """The post that each window belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.window_offsets))

    def select(self, post_indices: list[int]) -> "PostBatch":
        """Return a copy with only these posts, which does not keep the others in memory."""
        rows, window_offsets = gather_ranges(self.window_offsets, np.array(post_indices, np.int64))
        screen_output = None if self.screen_output is None else self.screen_output[rows]
        states = [self.states[index] for index in post_indices]
        return PostBatch(states, window_offsets, self.scores[rows], screen_output)

    def get_window_texts(self) -> list[str]:
        """Return the text of every window, in row order."""
        return [state.text[start:end] for state in self.states for start, end in state.windows]
