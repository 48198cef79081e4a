"""A model runner that replays recorded scores at almost no cost: a substitute for a fast GPU.

python -m benchmarks.recorded_models RECORDING [flags of `modsieve run`]
"""

import pickle
import sys
from pathlib import Path

import numpy as np

from modsieve.engine.host import LoadedPolicy
from modsieve.log_config import configure_logs
from modsieve.pipeline.model_io import JudgeOutput, ScreenOutput
from modsieve.pipeline.pipeline import Pipeline
from modsieve.pipeline.ragged_array import RaggedArray
from modsieve.posts import Post
from modsieve.server.process import run_service
from modsieve.stream.multiprocess import create_worker
from modsieve.stream.settings import load_settings

_GPU_BATCH_TOKENS = 32_768


def record_scores(texts, policy, output_file):
    """Run the real models on `texts`, and store their outputs."""
    from modsieve import Moderator
    from modsieve.models.parallel import run_to_completion

    moderator = Moderator.load(policy)
    pipeline = moderator.pipeline
    batch, screen_input = pipeline.preprocessor.preprocess([Post(text) for text in texts])
    screen_input.label_mask[:] = True  # a row is replayed for posts that match other rules
    screen_output = moderator.runner.run_screen(screen_input)
    pipeline.router.apply_screen_output(batch, screen_output)
    judge_input = pipeline.router.build_judge_input(batch)
    judge_output = run_to_completion(moderator.runner.run_judge(judge_input))
    output_file.write_bytes(pickle.dumps((pipeline.spec, screen_output, judge_output)))


class RecordedModels:
    """A `PolicySource` and a `ModelRunner`. Windows get the recorded rows in rotation.

    So the fractions of flagged and judged posts, and the work that they cause, are the real ones.
    """

    def __init__(self, recording_file):
        self._spec, self._screen_output, self._judge_output = pickle.loads(
            recording_file.read_bytes()
        )
        self._screen_row = 0
        self._judge_row = 0

    def load(self):
        return LoadedPolicy(Pipeline(self._spec), self, _GPU_BATCH_TOKENS, "none")

    def has_changed(self):
        return False

    def get_default_process_count(self):
        return 1

    def check_health(self, stage):
        pass

    def run_screen(self, inputs):
        recorded = self._screen_output
        rows = (self._screen_row + np.arange(len(inputs.token_counts))) % len(recorded.log_odds)
        self._screen_row = rows[-1] + 1
        (token_ids,) = inputs.token_ids
        recorded_margins = recorded.token_margins[0].values
        margins = recorded_margins[: len(token_ids.values)]
        if len(margins) < len(token_ids.values):
            margins = np.resize(margins, (len(token_ids.values), margins.shape[1]))
        return ScreenOutput(
            recorded.log_odds[rows],
            np.where(inputs.label_mask, recorded.exit_layer[rows], 0),
            recorded.has_exited[rows],
            recorded.similarities[rows],
            (RaggedArray(margins, token_ids.offsets),),
        )

    def run_judge(self, inputs):
        logits = self._judge_output.logits
        rows = (self._judge_row + np.arange(len(inputs.premises))) % len(logits)
        self._judge_row = rows[-1] + 1
        yield from ()
        return JudgeOutput(logits[rows])


if __name__ == "__main__":
    settings = load_settings(sys.argv[2:])
    configure_logs(settings.log_level)
    run_service(lambda: create_worker(settings, RecordedModels(Path(sys.argv[1]))))
