"""The screen: a small encoder with two prototypes for each label at every layer, and early exit."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from modsieve.array_types import Float32Array, Int64Array
from modsieve.errors import ModelError, PolicyError
from modsieve.models.encoder import Encoder
from modsieve.models.packed_batch import PackedBatch
from modsieve.models.parallel import parallel_map, run_to_completion, split_balanced_batches
from modsieve.pipeline.model_io import ScreenInput, ScreenOutput
from modsieve.pipeline.ragged_array import RaggedArray
from modsieve.pipeline.scoring import (
    compute_screen_log_odds,
    crosses_exit_threshold,
    find_exit_layers,
    select_layers,
    to_log_odds,
)
from modsieve.policy import Calibration


class Screen:
    """One encoder and the labels that have prototypes for it.

    Args:
        encoder: The model.
        prototypes: For each label, `[layers, (negative, positive), hidden_size]`.
        calibrations: For each of those labels, its calibration.

    Raises:
        PolicyError: If the prototypes or calibrations do not fit the encoder.
    """

    def __init__(
        self,
        encoder: Encoder,
        prototypes: Mapping[str, Tensor],
        calibrations: Mapping[str, Calibration],
    ) -> None:
        config = encoder.config
        for name, tensor in prototypes.items():
            has_valid_shape = tensor.shape == (config.num_layers, 2, config.hidden_size)
            if not has_valid_shape or len(calibrations[name].screen) != config.num_layers:
                raise PolicyError(
                    f"labels.{name}: the prototypes and calibration must fit a screen with "
                    f"{config.num_layers} layers and hidden size {config.hidden_size}"
                )
        self.encoder = encoder
        self.label_names = list(prototypes)
        device = encoder.device_config.device
        stacked = torch.stack(list(prototypes.values()), 1).float()  # [layers, labels, 2, hidden]
        unit_prototypes = functional.normalize(stacked, dim=-1).to(device)
        self._prototypes = unit_prototypes.flatten(1, 2).transpose(1, 2).contiguous()
        first_layer_directions = unit_prototypes[0, :, 1] - unit_prototypes[0, :, 0]
        self._first_layer_directions = first_layer_directions.T.contiguous()
        coefficients = np.array([calibrations[name].screen for name in prototypes]).T
        exit_thresholds = to_log_odds([calibrations[name].exits for name in prototypes]).T
        # [(slope, intercept, lower threshold, upper threshold), layers, labels]
        self._calibration = np.concatenate([coefficients, exit_thresholds]).astype(np.float32)
        self._device_calibration = torch.from_numpy(self._calibration).to(device)

    def score_windows(self, inputs: ScreenInput) -> ScreenOutput:
        """Score each window, exiting at the first layer that crosses a label's exit threshold.

        Args:
            inputs: Only this screen's token ids, and only its labels' columns.

        Raises:
            ModelError: If any log-odds value is not finite.
        """
        device_config = self.encoder.device_config
        batches = split_balanced_batches(inputs.token_ids[0].lengths, device_config)
        parts = [inputs[rows[0] : rows[-1] + 1] for rows in batches]
        return ScreenOutput.concatenate(parallel_map(self._score_batch, parts, device_config))

    @torch.inference_mode()
    def _score_batch(self, inputs: ScreenInput) -> ScreenOutput:
        similarities, token_margins = self._compute_similarities(inputs)
        # The device's exit masks only skip work. The result is decided here, as in calibration.
        slopes, intercepts, lower, upper = self._calibration
        margins = similarities[..., 1] - similarities[..., 0]
        penalty = inputs.window_penalty[:, None]
        log_odds = compute_screen_log_odds(margins, slopes, intercepts, penalty)
        shifts = inputs.exit_shifts[:, None]
        should_exit = crosses_exit_threshold(
            log_odds, lower + shifts[..., 0], upper + shifts[..., 1]
        )
        layer_indices, has_exited = find_exit_layers(should_exit)
        log_odds = np.where(inputs.label_mask, select_layers(log_odds, layer_indices), 0)
        if not np.isfinite(log_odds).all():
            raise ModelError("the screen produced log-odds that are not finite")
        return ScreenOutput(
            log_odds,
            np.where(inputs.label_mask, layer_indices + 1, 0),
            has_exited,
            select_layers(similarities, layer_indices[..., None]),
            (RaggedArray(token_margins, inputs.token_ids[0].offsets),),
        )

    def _compute_similarities(self, inputs: ScreenInput) -> tuple[Float32Array, Float32Array]:
        """Run the encoder with early exit.

        Returns:
            `[windows, layers, labels, 2]` cosine similarities, which are NaN for skipped layers,
            and `[tokens, labels]` margins at the first layer.
        """
        hidden_states, batch, (penalty, exit_shifts, is_masked) = self.encoder.embed_batch(
            inputs.token_ids[0], inputs.window_penalty, inputs.exit_shifts, ~inputs.label_mask
        )
        shape = (len(batch), self.encoder.config.num_layers, len(self.label_names), 2)
        similarities = torch.full(shape, torch.nan, device=hidden_states.device)
        token_margins: list[Tensor] = []

        def test_exits(index: int, hidden_states: Tensor, batch: PackedBatch) -> Tensor:
            hidden_states = hidden_states.float()
            if index == 0:
                token_margins.append(hidden_states @ self._first_layer_directions)
            pooled = functional.normalize(batch.mean_pool(hidden_states))
            cosines = (pooled @ self._prototypes[index]).view(len(batch), -1, 2)
            rows = batch.sequence_indices
            similarities[:, index].index_copy_(0, rows, cosines)
            slopes, intercepts, lower, upper = self._device_calibration[:, index]
            margins = cosines[..., 1] - cosines[..., 0]
            log_odds = compute_screen_log_odds(margins, slopes, intercepts, penalty[rows])
            lower_shift, upper_shift = exit_shifts[rows].unbind(-1)
            should_exit: Tensor = crosses_exit_threshold(
                log_odds, lower + lower_shift, upper + upper_shift
            )
            return should_exit | is_masked[rows]

        run_to_completion(self.encoder.run_layers(hidden_states, batch, test_exits))
        return similarities.cpu().numpy(), token_margins[0].cpu().numpy()

    @torch.inference_mode()
    def compute_margins(self, texts: Sequence[str]) -> Float32Array:
        """Return `[texts, layers, labels]` cosine margins, without early exit, for calibration."""
        pooled = functional.normalize(pool_layers(self.encoder, texts), dim=-1)
        cosines = torch.einsum("nlh,lhp->nlp", pooled, self._prototypes.cpu())
        return (cosines[..., 1::2] - cosines[..., 0::2]).numpy()


@torch.inference_mode()
def pool_layers(encoder: Encoder, texts: Sequence[str]) -> Tensor:
    """Return `[texts, layers, hidden_size]` on the CPU: each layer's mean-pooled output."""
    token_ids = encoder.tokenize(texts)
    pooled = torch.empty(len(texts), encoder.config.num_layers, encoder.config.hidden_size)

    @torch.inference_mode()
    def pool_batch(rows: Int64Array) -> None:
        def store_means(index: int, hidden_states: Tensor, batch: PackedBatch) -> None:
            pooled[torch.from_numpy(rows), index] = batch.mean_pool(hidden_states).cpu()

        hidden_states, batch, _ = encoder.embed_batch(token_ids[rows])
        run_to_completion(encoder.run_layers(hidden_states, batch, store_means))

    batches = split_balanced_batches(token_ids.lengths, encoder.device_config)
    parallel_map(pool_batch, batches, encoder.device_config)
    return pooled
