"""The training loop: seeded and resumable."""

import hashlib
import io
import random
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

import structlog
import torch
from more_itertools import chunked
from torch import Tensor
from torch.nn import functional

from modsieve.errors import ModsieveError
from modsieve.file_utils import write_atomically
from modsieve.tools.progress import track_progress
from modsieve.tools.training.corpus import Example

_CHECKPOINT_INTERVAL_SECONDS = 60
_WARM_UP_FRACTION = 0.04
_DECAY_SLOPE = 1.4
_UNKNOWN_TARGET = -1.0


def create_batches(examples: Sequence[Example], size: int, pool: int) -> list[list[Example]]:
    """Return shuffled batches of `size`. Groups of `pool` batches are sorted by text length."""
    rng = random.Random(0)
    batches: list[list[Example]] = []
    for group in chunked(rng.sample(examples, len(examples)), size * pool):
        batches += chunked(sorted(group, key=lambda example: len(example.text)), size)
    rng.shuffle(batches)
    return batches


def compute_label_loss(
    logits: Tensor, batch: Sequence[Example], label_weights: Mapping[str, float]
) -> Tensor:
    """Reduce `[..., examples, labels]` logits to `[...]` cross-entropies. Unknown labels add 0."""
    rows = [
        [example.labels.get(label, _UNKNOWN_TARGET) for label in label_weights] for example in batch
    ]
    targets = torch.tensor(rows, dtype=torch.float32, device=logits.device)
    weights = torch.where(targets >= 0, targets.new_tensor(list(label_weights.values())), 0)
    losses = functional.binary_cross_entropy_with_logits(
        logits, targets.clamp(min=0).expand_as(logits), reduction="none"
    )
    return (losses * weights).sum(-1).mean(-1)


def hash_tensors(tensors: Mapping[str, Tensor]) -> str:
    """Return a digest of the tensors' names and values."""
    digest = hashlib.sha256()
    for name, tensor in tensors.items():
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def train_parameters(
    model_name: str,
    parameters: Mapping[str, Tensor],
    get_learning_rate: Callable[[str], float],
    batches: Sequence[Sequence[Example]],
    compute_loss: Callable[[Sequence[Example]], Tensor],
    checkpoint_path: Path,
    max_steps: int | None = None,
    *,
    run_settings: object = None,
) -> None:
    """Train `parameters` in place with AdamW, resuming from `checkpoint_path` if it exists.

    Args:
        model_name: For the progress bar and the log.
        parameters: The trainable tensors, at their initial values.
        get_learning_rate: Returns the peak learning rate for a parameter name.
        batches: One for each step.
        compute_loss: Returns a batch's scalar loss.
        checkpoint_path: Written periodically, and after the last step.
        max_steps: A limit on the number of batches.
        run_settings: Everything else that `compute_loss` depends on. Its `repr` must be stable.

    Raises:
        ModsieveError: If the checkpoint is from a run with other initial values, learning rates,
            batches or `run_settings`, or cannot be written.
    """
    batches = batches[:max_steps]
    parameter_groups: dict[float, list[Tensor]] = {}
    for name, tensor in parameters.items():
        parameter_groups.setdefault(get_learning_rate(name), []).append(tensor.requires_grad_())
    optimizer = torch.optim.AdamW(
        [{"params": tensors, "lr": rate} for rate, tensors in parameter_groups.items()],
        betas=(0.9, 0.99),
        weight_decay=0.0,
        fused=True,
    )
    run_inputs = (list(parameter_groups), hash_tensors(parameters), batches, run_settings)
    run_id = hashlib.sha256(repr(run_inputs).encode()).hexdigest()
    first_step = _load_checkpoint(checkpoint_path, run_id, parameters, optimizer)

    step_count = len(batches)
    last_save_time = time.monotonic()
    losses = []
    for step in track_progress(range(first_step, step_count), model_name):
        lr_multiplier = _compute_lr_multiplier(step, step_count)
        for rate, group in zip(parameter_groups, optimizer.param_groups, strict=True):
            group["lr"] = rate * lr_multiplier
        loss = compute_loss(batches[step])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(list(parameters.values()), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        is_save_due = time.monotonic() - last_save_time > _CHECKPOINT_INTERVAL_SECONDS
        if is_save_due or step + 1 == step_count:
            _save_checkpoint(checkpoint_path, run_id, step + 1, parameters, optimizer)
            mean_loss = round(fmean(losses), 4)
            structlog.get_logger().info(
                "trained", model=model_name, step=step + 1, of=step_count, loss=mean_loss
            )
            last_save_time = time.monotonic()
            losses.clear()
    for tensor in parameters.values():
        tensor.requires_grad_(False)


def _compute_lr_multiplier(step: int, step_count: int) -> float:
    """Linear warm-up, a plateau, then linear decay to 0."""
    warm_up = (step + 1) / (_WARM_UP_FRACTION * step_count)
    decay = _DECAY_SLOPE * (1 - step / step_count)
    return min(warm_up, decay, 1.0)


def _load_checkpoint(
    path: Path, run_id: str, parameters: Mapping[str, Tensor], optimizer: torch.optim.Optimizer
) -> int:
    """Restore `parameters` and `optimizer`, and return the number of completed steps."""
    if not path.exists():
        return 0
    state = torch.load(path, map_location="cpu", weights_only=True)
    if state["run"] != run_id:
        raise ModsieveError(
            f"{path} is from a run with other data, settings or base model: delete it to train "
            "from the start, or use another output directory"
        )
    optimizer.load_state_dict(state["optimizer"])
    for name, tensor in parameters.items():
        tensor.data.copy_(state["parameters"][name])
    return int(state["step"])


def _save_checkpoint(
    path: Path,
    run_id: str,
    step: int,
    parameters: Mapping[str, Tensor],
    optimizer: torch.optim.Optimizer,
) -> None:
    state = {
        "run": run_id,
        "step": step,
        "optimizer": optimizer.state_dict(),
        "parameters": dict(parameters),
    }
    buffer = io.BytesIO()
    torch.save(state, buffer)
    write_atomically(path, buffer.getvalue())
