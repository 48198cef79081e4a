"""The judge: an NLI model that reads a window as the premise, against a label's hypothesis."""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from modsieve.array_types import Float32Array, Int64Array
from modsieve.errors import ModelError
from modsieve.models.cuda_graphs import BucketedGraphs, GraphCapture, capture_cuda_graph
from modsieve.models.encoder import Encoder, LayerCallback
from modsieve.models.hypothesis import Hypothesis, LinearHead
from modsieve.models.packed_batch import PackedBatch, compute_positions, upload_arrays
from modsieve.models.parallel import parallel_map, run_to_completion, split_balanced_batches
from modsieve.pipeline.ragged_array import RaggedArray
from modsieve.pipeline.scoring import find_exit_layers, select_layers
from modsieve.text.windows import estimate_tokens

EXIT_MARGIN_STDDEVS = 1.5  # on low-confidence development posts, a smaller margin costs accuracy
_GRAPH_CHECK_PREMISES = ("thanks, see you tomorrow", "what a stupid thing to say about them")


class _StackedHeads(NamedTuple):
    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.weight, self.bias)


def get_nli_head(encoder: Encoder) -> LinearHead:
    """Return the head that computes the entailment logit minus the contradiction logit.

    Raises:
        ModelError: If the encoder is not an NLI classifier.
    """
    names = encoder.config.class_names
    positive = [index for index, name in enumerate(names) if name.startswith("entail")]
    negative = [
        index for index, name in enumerate(names) if name.startswith(("contra", "not_", "non_"))
    ]
    if not positive or not negative:
        raise ModelError(f"the judge must be an NLI model, but its classes are {names}")
    weight = encoder.outer_tensors["classes.weight"].float()
    bias = encoder.outer_tensors["classes.bias"].float()
    return LinearHead(
        weight[positive[0]] - weight[negative[0]], bias[positive[0]] - bias[negative[0]]
    )


class Judge:
    """An encoder bound to one hypothesis and the labels that share it. It is cheap to construct.

    Args:
        encoder: An NLI model.
        hypothesis: On any device. Gradients flow to its tensors from `forward`.
        label_names: The output columns. A label without its own head uses the NLI head.

    Raises:
        ModelError: If the encoder is not an NLI classifier.
        PolicyError: If the hypothesis does not fit it.
    """

    def __init__(
        self, encoder: Encoder, hypothesis: Hypothesis, label_names: Sequence[str]
    ) -> None:
        nli_head = get_nli_head(encoder)
        token_count = len(encoder.tokenizer.encode(hypothesis.text, add_special_tokens=False))
        hypothesis.validate(encoder.config, token_count)
        self.encoder = encoder
        self.hypothesis = hypothesis.to_device(encoder.device_config)
        self.label_names = list(label_names)
        self.graphs: BucketedGraphs | None = None
        heads = [self.hypothesis.heads.get(name, nli_head) for name in label_names]
        self._output_heads = _StackedHeads(*map(torch.stack, zip(*heads, strict=True)))

        self._exit_heads: dict[int, _StackedHeads] = {}
        stddevs = []
        for index, exit_heads in sorted(self.hypothesis.exit_heads.items()):
            if exit_heads.keys() >= set(label_names):
                rows = [exit_heads[name] for name in label_names]
                weight, bias, stddev = map(torch.stack, zip(*rows, strict=True))
                self._exit_heads[index] = _StackedHeads(weight, bias)
                stddevs.append(stddev)
        # [exits + 1, labels]; the last row belongs to the output heads.
        stddevs.append(torch.zeros_like(self._output_heads.bias))
        self._device_exit_margins = EXIT_MARGIN_STDDEVS * torch.stack(stddevs)
        self._exit_margins = self._device_exit_margins.detach().cpu().numpy()

    def compute_logits(
        self, premises: Sequence[str], logit_thresholds: Float32Array | None = None
    ) -> Float32Array:
        """Run `iter_layers` to completion."""
        return run_to_completion(self.iter_layers(premises, logit_thresholds))

    def iter_layers(
        self, premises: Sequence[str], logit_thresholds: Float32Array | None = None
    ) -> Generator[None, None, Float32Array]:
        """Score any number of premises on all threads, yielding between layers.

        Args:
            premises: Normalized windows.
            logit_thresholds: `[premises, labels]`. A premise exits at the first layer where every
                label's estimate is confidently below its threshold. There are no positive exits,
                because the middle layers mistake denials and quotations of hate for hate.
                With None, every premise runs all layers.

        Returns:
            `[premises, labels]` logits; estimates for the premises that exited.

        Raises:
            ModelError: If any logit is not finite.
        """
        device_config = self.encoder.device_config
        logits = np.empty((len(premises), len(self.label_names)), np.float32)
        thresholds = np.full_like(logits, -np.inf) if logit_thresholds is None else logit_thresholds

        @torch.inference_mode()
        def score_batch(rows: Int64Array) -> Generator[None, None, None]:
            batch_premises = [premises[row] for row in rows]
            estimates = yield from self._estimate_logits(batch_premises, thresholds[rows])
            # The device's exit masks only skip work. The result is decided here.
            is_below = estimates + self._exit_margins < thresholds[rows, None]
            exit_indices, _ = find_exit_layers(np.asarray(is_below.all(axis=2)))
            logits[rows] = select_layers(estimates, exit_indices[:, None])

        batches = split_balanced_batches(list(map(estimate_tokens, premises)), device_config)
        for start in range(0, len(batches), device_config.thread_count):
            running = list(map(score_batch, batches[start : start + device_config.thread_count]))
            while any(parallel_map(_advance, running, device_config)):
                yield
        if not np.isfinite(logits).all():
            raise ModelError("the judge produced logits that are not finite")
        return logits

    def compute_features(
        self, premises: Sequence[str], on_layer: LayerCallback | None = None
    ) -> Tensor:
        """Run one batch through all layers, with autograd.

        Returns:
            `[premises, hidden_size]` on the device: the input of the output heads.
        """
        cu_seqlens, token_arrays = self._tokenize(premises)
        batch, tensors = self._upload(cu_seqlens, token_arrays)
        result = run_to_completion(self._run_layers(batch, tensors, on_layer))
        assert result is not None
        return self.encoder.apply_pooler(result[0])

    def forward(self, premises: Sequence[str], on_layer: LayerCallback | None = None) -> Tensor:
        """Like `compute_features`, but return `[premises, labels]` logits."""
        return self._output_heads(self.compute_features(premises, on_layer))

    @torch.inference_mode()
    def capture_graphs(self, capture: GraphCapture = capture_cuda_graph) -> None:
        """Capture the forward pass for small batches, which are bound by kernel launches.

        If capture or the comparison with eager output fails, the judge logs it and stays eager.
        """

        def forward_static(batch: PackedBatch, tensors: list[Tensor]) -> Tensor:
            return run_to_completion(self._run_heads(batch, tensors, None))

        device = self.encoder.device_config.device
        cu_seqlens, token_arrays = self._tokenize(_GRAPH_CHECK_PREMISES)
        self.graphs = BucketedGraphs.try_capture(
            forward_static,
            cu_seqlens,
            token_arrays,
            self.encoder.config.max_length,
            device,
            capture,
        )

    def _tokenize(self, premises: Sequence[str]) -> tuple[Int64Array, list[NDArray[Any]]]:
        """Return `cu_seqlens`, and each token's id, position, segment and soft prompt index."""
        pairs = [(premise, self.hypothesis.text) for premise in premises]
        encodings = self.encoder.tokenizer.encode_batch_fast(pairs)
        token_ids = RaggedArray.from_lists([encoding.ids for encoding in encodings])
        segment_ids = np.zeros_like(token_ids.values)
        if any(encodings[0].type_ids):  # BERT marks the second segment; RoBERTa does not
            segment_ids = RaggedArray.from_lists(
                [encoding.type_ids for encoding in encodings]
            ).values
        # Counted from 1; 0 keeps the token's embedding.
        prompt_indices = np.zeros_like(token_ids.values)
        if self.hypothesis.soft_prompt is not None:
            # The hypothesis is immediately before each sequence's final special token.
            prompt_length = len(self.hypothesis.soft_prompt)
            prompt_tokens = token_ids.offsets[1:, None] - 1 + np.arange(-prompt_length, 0)
            prompt_indices[prompt_tokens] = np.arange(1, prompt_length + 1)
        positions = compute_positions(token_ids.offsets)
        return token_ids.offsets, [token_ids.values, positions, segment_ids, prompt_indices]

    def _upload(
        self, cu_seqlens: Int64Array, arrays: list[NDArray[Any]]
    ) -> tuple[PackedBatch, list[Tensor]]:
        device_cu_seqlens, *tensors = upload_arrays(
            [cu_seqlens.astype(np.int32), *arrays], self.encoder.device_config.device
        )
        return PackedBatch.create(cu_seqlens, device_cu_seqlens), tensors

    def _run_layers(
        self, batch: PackedBatch, tensors: list[Tensor], on_layer: LayerCallback | None
    ) -> Generator[None, None, tuple[Tensor, PackedBatch] | None]:
        encoder = self.encoder
        token_ids, positions, segment_ids, prompt_indices = tensors
        embeddings = encoder.embed_tokens(token_ids)
        soft_prompt = self.hypothesis.soft_prompt
        if soft_prompt is not None:
            prompt_embeddings = soft_prompt.index_select(0, (prompt_indices - 1).clamp(min=0))
            embeddings = torch.where(prompt_indices[:, None] > 0, prompt_embeddings, embeddings)
        embeddings = embeddings + segment_ids[:, None] * encoder.outer_tensors["second_segment"]
        return encoder.run_layers(
            encoder.add_positions(embeddings, positions),
            batch,
            on_layer,
            adapters=self.hypothesis.adapters,
            first_token_only=True,
        )

    def _estimate_logits(
        self, premises: Sequence[str], thresholds: Float32Array
    ) -> Generator[None, None, Float32Array]:
        """Return `_run_heads`'s result on the host, through a graph if one fits the batch."""
        cu_seqlens, token_arrays = self._tokenize(premises)
        estimates = self.graphs.replay(cu_seqlens, token_arrays) if self.graphs else None
        if estimates is None:
            batch, (*tensors, device_thresholds) = self._upload(
                cu_seqlens, [*token_arrays, thresholds]
            )
            estimates = yield from self._run_heads(batch, tensors, device_thresholds)
        return estimates.cpu().numpy()

    def _run_heads(
        self, batch: PackedBatch, tensors: list[Tensor], thresholds: Tensor | None
    ) -> Generator[None, None, Tensor]:
        """Return `[sequences, exits + 1, labels]`: each exit head's estimate, then the logits.

        Entries past a sequence's exit may be NaN. Without `thresholds`, no sequence is dropped, so
        shapes are static and nothing synchronizes.
        """
        exit_indices = {layer_index: index for index, layer_index in enumerate(self._exit_heads)}
        shape = (len(batch), *self._exit_margins.shape)
        estimates = torch.full(shape, torch.nan, device=batch.sequence_indices.device)

        def test_exits(
            layer_index: int, hidden_states: Tensor, batch: PackedBatch
        ) -> Tensor | None:
            if layer_index not in exit_indices:
                return None
            exit_index = exit_indices[layer_index]
            estimate = self._exit_heads[layer_index](batch.mean_pool(hidden_states))
            estimates[:, exit_index].index_copy_(0, batch.sequence_indices, estimate)
            if thresholds is None:
                return None
            upper_bound = estimate + self._device_exit_margins[exit_index]
            return (upper_bound < thresholds[batch.sequence_indices]).all(dim=1, keepdim=True)

        result = yield from self._run_layers(batch, tensors, test_exits)
        if result is not None:
            first_tokens, final_batch = result
            logits = self._output_heads(self.encoder.apply_pooler(first_tokens))
            estimates[:, -1].index_copy_(0, final_batch.sequence_indices, logits)
        return estimates


def _advance(steps: Generator[None, None, None]) -> bool:
    """Run one step, and return whether the generator has more."""
    return next(steps, StopIteration) is None
