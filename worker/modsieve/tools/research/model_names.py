"""Resolves the `--model` option of the studies."""

from pathlib import Path

from modsieve.errors import ModsieveError
from modsieve.policy import POLICY_FILE, ModelConfig, list_shipped_policies, load_policy


def resolve_model(name: str) -> ModelConfig:
    """Resolve a local directory, or a hub name with an optional `@revision`."""
    if Path(name).is_dir():
        return ModelConfig(model=str(Path(name).resolve()))
    model, _, revision = name.partition("@")
    return ModelConfig(model=model, revision=revision or None)


def resolve_model_or_screen(name: str) -> ModelConfig:
    """Like `resolve_model`, but a policy's name or path resolves to its screen.

    Raises:
        ModsieveError: If the policy is invalid or has no screen.
    """
    is_policy = (
        name in list_shipped_policies()
        or name.endswith(".toml")
        or Path(name, POLICY_FILE).exists()
    )
    if not is_policy:
        return resolve_model(name)
    screen = load_policy(name).screen
    if screen is None:
        raise ModsieveError(f"the policy {name} has no screen")
    return screen
