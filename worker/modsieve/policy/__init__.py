"""A policy is a TOML file and the files that it references: labels, models, rules and actions."""

from modsieve.policy.loader import (
    POLICY_FILE,
    SHIPPED_DIRECTORY,
    find_policy,
    list_shipped_policies,
    load_policy,
)
from modsieve.policy.schema import (
    AmrParserConfig,
    Calibration,
    Label,
    LabelName,
    ModelConfig,
    Policy,
    Vote,
)

__all__ = [
    "POLICY_FILE",
    "SHIPPED_DIRECTORY",
    "AmrParserConfig",
    "Calibration",
    "Label",
    "LabelName",
    "ModelConfig",
    "Policy",
    "Vote",
    "find_policy",
    "list_shipped_policies",
    "load_policy",
]
