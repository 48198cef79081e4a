import numpy as np
import pytest
import torch

from modsieve.errors import ModelError
from modsieve.models.config import DeviceConfig
from modsieve.models.device import count_available_cores, select_device
from modsieve.models.parallel import parallel_map, split_balanced_batches


def test_batches_are_complete_and_balanced():
    config = DeviceConfig(torch.device("cpu"), "fp32", thread_count=4)
    lengths = np.random.default_rng(0).integers(1, 90, 500)
    batches = split_balanced_batches(lengths, config)
    assert np.concatenate(batches).tolist() == list(range(500))
    assert max(lengths[batch].sum() for batch in batches) < 1024 + 90
    assert len(split_balanced_batches([45, 30], config)) == 2
    assert set(parallel_map(lambda _: torch.get_num_threads(), batches, config)) == {1}


@pytest.mark.parametrize("quota", ["100000 100000", "50000 100000"])
def test_core_count_follows_cgroup_quota(tmp_path, quota):
    (tmp_path / "cpu.max").write_text(quota)
    assert count_available_cores(tmp_path) == 1


def test_driver_problem_is_named(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")

    def fail_to_start(*_, **__):
        raise RuntimeError("Found no NVIDIA driver")

    monkeypatch.setattr(torch, "ones", fail_to_start)
    with pytest.raises(ModelError, match=r"no NVIDIA driver.*version 580"):
        select_device("cuda")
