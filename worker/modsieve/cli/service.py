"""Process setup for the long-running commands, `run` and `serve`."""

import os
import signal
from typing import TYPE_CHECKING

from modsieve.cli.options import prepare_process

if TYPE_CHECKING:
    from modsieve.engine.host import PolicySource
    from modsieve.stream.settings import Settings


def prepare_service(settings: "Settings") -> "PolicySource":
    """Validate the policy, configure the process, and return the source of its models."""
    import structlog

    from modsieve.policy import load_policy
    from modsieve.stream.settings import find_unknown_variables

    load_policy(settings.policy)  # before torch is imported, so that a typo fails at once
    for signal_number in (signal.SIGTERM, signal.SIGINT):  # nothing to drain yet
        signal.signal(signal_number, lambda *_: os._exit(0))
    prepare_process(settings.threads, settings.log_level)
    from modsieve.engine.policy_watcher import PolicyWatcher

    unknown_names = find_unknown_variables()
    if unknown_names:
        structlog.get_logger().warning("unknown_variables", names=unknown_names)
    return PolicyWatcher(settings.policy, settings.device, settings.precision)
