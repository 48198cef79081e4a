"""Download everything that a policy needs to run with no network."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import orjson

from modsieve.errors import ModelError
from modsieve.file_utils import write_atomically
from modsieve.models.device import select_device
from modsieve.models.loader import ensure_converted_model
from modsieve.policy import Policy

_TOKENIZER_CONFIG = "tokenizer_config.json"


def fetch_policy_models(policy: Policy, device: str, precision: str) -> Iterator[Path]:
    """Convert the policy's models and fetch its AMR tokenizer, yielding each one's directory.

    Args:
        policy: The policy whose models to fetch.
        device: The device that will run the models. It need not exist on this machine.
        precision: The precision that the models will run in.

    Raises:
        ModsieveError: If a download fails, or its destination cannot be written.
    """
    device_config = select_device(device, precision, must_exist=False)
    for model in policy.list_models():
        yield ensure_converted_model(model, device_config)
    if policy.amr:
        model_directory = Path(policy.amr.model)
        _ensure_amr_tokenizer(model_directory)
        yield model_directory


def _ensure_amr_tokenizer(model_directory: Path) -> None:
    """Save the tokenizer into `model_directory`. Otherwise amrlib downloads it at start-up."""
    if (model_directory / _TOKENIZER_CONFIG).is_file():
        return
    from transformers import AutoTokenizer

    tokenizer_name = _read_amr_tokenizer_name(model_directory)
    try:
        tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    except (OSError, ValueError) as error:
        first_line = str(error).partition("\n")[0]
        raise ModelError(
            f"cannot fetch the tokenizer {tokenizer_name} for {model_directory}: {first_line}"
        ) from error
    with tempfile.TemporaryDirectory() as staging_directory:
        tokenizer.save_pretrained(staging_directory)
        # The config file marks the tokenizer as complete, so it is written last.
        paths = Path(staging_directory).iterdir()
        for path in sorted(paths, key=lambda path: path.name == _TOKENIZER_CONFIG):
            write_atomically(model_directory / path.name, path.read_bytes())


def _read_amr_tokenizer_name(model_directory: Path) -> str:
    """Return the tokenizer that amrlib would load: its metadata overrides the model's config."""
    try:
        metadata = orjson.loads((model_directory / "amrlib_meta.json").read_bytes())
        config = orjson.loads((model_directory / "config.json").read_bytes())
        tasks = config["task_specific_params"]
        task_options = tasks.get("parse_amr") or tasks["translation_amr_to_text"]
        options = task_options | metadata.get("kwargs", {})
        return str(options.get("tok_name_or_path") or task_options["model_name_or_path"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(
            f"{model_directory} is not an amrlib BART or T5 parser: {error!r}"
        ) from error
