"""Fake models behind the real pipeline and engine, for failures that real ones cannot be made to
have. `python -m tests.support.fake_models` is `modsieve run` with them.

Words in a post select the behavior: UNCERTAIN needs the judge, SLOW takes as long there as a real
post, RUDE is sent to review, the judge flags DRIFTED although the screen passes it, and
SCREEN_POISON and JUDGE_POISON make that stage raise.
"""

import sys
import threading
import time
from functools import cache

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from modsieve.engine.host import LoadedPolicy
from modsieve.log_config import configure_logs
from modsieve.pipeline.model_io import JudgeOutput, ScreenOutput
from modsieve.pipeline.pipeline import Pipeline, PipelineSpec
from modsieve.pipeline.ragged_array import RaggedArray
from modsieve.policy import load_policy
from modsieve.server.process import run_service
from modsieve.stream.multiprocess import create_worker
from modsieve.stream.settings import load_settings

_VOCABULARY = ["[UNK]", "[CLS]", "[SEP]", "uncertain", "rude", "screen"]
_HATE_COLUMN = 0


@cache
def build_fake_spec():
    """Return the `default` policy without its rules, and a tokenizer for the control words."""
    vocabulary = {word: index for index, word in enumerate(_VOCABULARY)}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    policy = load_policy("default").with_overrides(name="fake", rules=[])
    return PipelineSpec(policy, [], [(tokenizer.to_str(), list(policy.labels))])


class FakeModels:
    """A `PolicySource` and a `ModelRunner`."""

    def __init__(self):
        self.is_broken = False
        self.max_batch_size = sys.maxsize
        self.judge_may_finish = threading.Event()
        self.judge_may_finish.set()
        self.screen_batch_sizes = []
        self.judge_batch_sizes = []

    def load(self):
        return LoadedPolicy(Pipeline(build_fake_spec()), self, 1024, "none")

    def has_changed(self):
        return False

    def get_default_process_count(self):
        return 1

    def check_health(self, stage):
        if self.is_broken:
            raise RuntimeError("the device is gone")

    def run_screen(self, inputs):
        (token_ids,) = inputs.token_ids

        def find_word(word):
            is_word = token_ids.values == _VOCABULARY.index(word)
            return np.logical_or.reduceat(is_word, token_ids.offsets[:-1])

        self._raise_if_failing(len(token_ids), find_word("screen").any())
        self.screen_batch_sizes.append(len(token_ids))
        shape = inputs.label_mask.shape
        log_odds = np.full(shape, -4.4, np.float32)
        log_odds[find_word("rude"), _HATE_COLUMN] = 2
        has_exited = np.ones(shape, np.bool_)
        has_exited[find_word("uncertain"), _HATE_COLUMN] = False
        token_margins = np.zeros((len(token_ids.values), shape[1]), np.float32)
        return ScreenOutput(
            log_odds,
            inputs.label_mask.astype(np.int64),
            has_exited,
            np.zeros((*shape, 2), np.float32),
            (RaggedArray(token_margins, token_ids.offsets),),
        )

    def run_judge(self, inputs):
        logits = np.zeros(inputs.logit_thresholds.shape, np.float32)
        for row, premise in enumerate(inputs.premises):
            if "slow" in premise:
                time.sleep(0.025)
            if "drifted" in premise:
                logits[row, _HATE_COLUMN] = 20
            yield
        while not self.judge_may_finish.is_set():
            time.sleep(0.005)
            yield
        self._raise_if_failing(len(logits), any("poison" in premise for premise in inputs.premises))
        self.judge_batch_sizes.append(len(logits))
        return JudgeOutput(logits)

    def _raise_if_failing(self, batch_size, is_poisoned):
        self.check_health("screen")
        if batch_size > self.max_batch_size:
            raise MemoryError
        if is_poisoned:
            raise ValueError("cannot read POISON")


if __name__ == "__main__":
    settings = load_settings(sys.argv[1:])
    configure_logs(settings.log_level)
    run_service(lambda: create_worker(settings, FakeModels()))
