"""Loads a policy from disk, and detects changes to its files."""

from collections.abc import Hashable

import structlog

from modsieve.engine.host import LoadedPolicy
from modsieve.engine.model_runner import TorchModelRunner
from modsieve.errors import PolicyError
from modsieve.models.device import count_available_cores, select_device
from modsieve.pipeline.pipeline import Pipeline
from modsieve.policy import find_policy, load_policy

_MAX_DEFAULT_PROCESSES = 12

log = structlog.get_logger()


class PolicyWatcher:
    """The `PolicySource` for real models. The arguments are the settings of the same names."""

    def __init__(self, policy: str, device: str = "auto", precision: str = "auto") -> None:
        self._policy = policy
        self._device = device
        self._precision = precision
        self._empty_rule_files: set[str] | None = None
        self._last_seen = self._last_reported = self._compute_fingerprint()

    def load(self) -> LoadedPolicy:
        """Load and warm the policy.

        Raises:
            PolicyError: If it is invalid. On a reload, also if a rule file has become empty, as
                it is for a moment during a copy.
            ModelError: If a model cannot be loaded.
        """
        policy = load_policy(self._policy)
        empty_rule_files = {str(path) for path in policy.rules if not path.stat().st_size}
        if self._empty_rule_files is not None and empty_rule_files - self._empty_rule_files:
            raise PolicyError(
                f"{min(empty_rule_files - self._empty_rule_files)} is empty: to remove its rules, "
                "write `format = 1` in it or remove it from `rules`"
            )
        device_config = select_device(self._device, self._precision)
        runner = TorchModelRunner(policy, device_config)
        pipeline = Pipeline(runner.build_pipeline_spec())
        for warning in pipeline.warnings:
            log.warning("policy_warning", message=warning)
        pipeline.warm_up()
        runner.warm_up()
        self._empty_rule_files = empty_rule_files
        return LoadedPolicy(
            pipeline, runner, device_config.max_batch_tokens, device_config.precision
        )

    def has_changed(self) -> bool:
        """Report a change once two consecutive calls see it: a file may be partly written."""
        previous = self._last_seen
        self._last_seen = self._compute_fingerprint()
        if self._last_seen != previous or self._last_seen == self._last_reported:
            return False
        self._last_reported = self._last_seen
        return True

    def get_default_process_count(self) -> int:
        """Return 1 on a CPU. On a GPU, use the CPU quota less one core for the engine."""
        if not select_device(self._device, self._precision).is_cuda:
            return 1
        return max(1, min(_MAX_DEFAULT_PROCESSES, count_available_cores() - 1))

    def _compute_fingerprint(self) -> Hashable:
        """Use file metadata, because the policy's version would read all the weights."""
        try:
            policy = load_policy(self._policy)
            statuses = [path.stat() for path in (find_policy(self._policy), *policy.iter_files())]
        except (PolicyError, OSError) as error:
            return str(error)
        return repr(policy), *((s.st_ino, s.st_size, s.st_mtime_ns) for s in statuses)
