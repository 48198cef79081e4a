import numpy as np
import pytest

from modsieve.engine.config import EngineConfig
from modsieve.engine.engine import Engine
from modsieve.engine.metrics import EngineMetrics
from modsieve.engine.request import InferenceRequest
from modsieve.errors import WorkerError
from modsieve.pipeline.model_io import JudgeInput, JudgeOutput


class FakeRunner:
    def __init__(self, is_healthy):
        self.is_healthy = is_healthy

    def run_judge(self, inputs):
        yield
        if "poison" in inputs.premises.tolist():
            raise ValueError("cannot read poison")
        return JudgeOutput(inputs.logit_thresholds)

    def check_health(self, stage):
        if not self.is_healthy:
            raise RuntimeError("the device is gone")


def run_premises(premises, is_healthy=True):
    engine = Engine(EngineConfig.for_device(1024), EngineMetrics())
    engine.runners[0] = FakeRunner(is_healthy)
    for index, premise in enumerate(premises):
        inputs = JudgeInput(np.array([10]), np.array([premise]), np.array([[index]]))
        engine.submit([InferenceRequest(index, 0, "judge", inputs, 1)])
    results = []
    while engine.has_work():
        results += engine.step()
    return results


def test_bisection_isolates_failing_request():
    results = run_premises(["a", "b", "poison", "c"])
    failure = results.pop(2)
    assert failure.output is None
    assert failure.error.startswith("ValueError at") and "poison" not in failure.error
    outputs = {result.request_id: result.output.logits.item() for result in results}
    assert outputs == {0: 0, 1: 1, 3: 3}


def test_failed_health_check_stops_engine():
    with pytest.raises(WorkerError, match="the device is gone"):
        run_premises(["poison"], is_healthy=False)
