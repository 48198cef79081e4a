"""Inspects and edits the token embeddings of a hypothesis. Tensors are fp32, on the CPU."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from modsieve.errors import ModsieveError
from modsieve.models.encoder import Encoder
from modsieve.models.hypothesis import Hypothesis
from modsieve.tools.research.tables import PlotSpec, StudyTable

_SINGLE_TOKEN_TEXT = "a"
_EXTRA_NEIGHBOR_COUNT = 20  # the nearest tokens are often variants of one word, and are merged


def _tokenize_hypothesis(encoder: Encoder, text: str) -> list[int]:
    """Return the ids that `text` has as the second sequence of a pair."""
    token_count = len(encoder.tokenizer.encode(text, add_special_tokens=False))
    Hypothesis(text).validate(encoder.config, token_count)
    pair_ids: list[int] = encoder.tokenizer.encode(_SINGLE_TOKEN_TEXT, text).ids
    return pair_ids[-1 - token_count : -1]


def _decode_token(encoder: Encoder, token_id: int) -> str:
    return str(encoder.tokenizer.decode([token_id])).strip()


def list_tokens(encoder: Encoder, text: str) -> list[str]:
    """Return the decoded tokens of the hypothesis `text`."""
    return [_decode_token(encoder, token_id) for token_id in _tokenize_hypothesis(encoder, text)]


def embed_text(encoder: Encoder, text: str) -> Tensor:
    """Return the untuned `[tokens, hidden_size]` input embeddings of the hypothesis `text`."""
    device = encoder.device_config.device
    token_ids = torch.tensor(_tokenize_hypothesis(encoder, text), device=device)
    return encoder.embed_tokens(token_ids).float().cpu()


def get_embeddings(encoder: Encoder, hypothesis: Hypothesis) -> Tensor:
    """Return a copy of the soft prompt, or the untuned embeddings if there is none."""
    if hypothesis.soft_prompt is None:
        return embed_text(encoder, hypothesis.text)
    return hypothesis.soft_prompt.detach().to("cpu", torch.float32, copy=True)


def _replace_prompt(hypothesis: Hypothesis, text: str, soft_prompt: Tensor) -> Hypothesis:
    """Drop the exit heads, which estimate the logits of the previous prompt."""
    return replace(hypothesis, text=text, soft_prompt=soft_prompt, exit_heads={})


def parse_token_positions(encoder: Encoder, text: str, selectors: str) -> list[int]:
    """Resolve comma-separated tokens or zero-based positions, as in `hateful,or,6`.

    Raises:
        ModsieveError: If a selector matches no token of `text`.
    """
    tokens = list_tokens(encoder, text)
    positions: set[int] = set()
    for selector in map(str.strip, selectors.split(",")):
        matches = {index for index, token in enumerate(tokens) if selector in (token, str(index))}
        if not matches:
            available = ", ".join(f"{index} {token}" for index, token in enumerate(tokens))
            raise ModsieveError(f"the hypothesis has no token {selector!r}; it has {available}")
        positions |= matches
    return sorted(positions)


def combine_tokens(
    encoder: Encoder, tuned: Hypothesis, positions: Collection[int], text: str | None = None
) -> Hypothesis:
    """Keep the tuned embeddings only at `positions`. Adapters and heads are kept.

    With another `text`, each of those embeddings replaces every occurrence of its token there.
    """
    text = text or tuned.text
    embeddings = embed_text(encoder, text)
    tuned_embeddings = get_embeddings(encoder, tuned)
    source_tokens = list_tokens(encoder, tuned.text)
    target_tokens = list_tokens(encoder, text)
    for position in positions:
        target_positions = [position]
        if text != tuned.text:
            target_positions = [
                index
                for index, token in enumerate(target_tokens)
                if token == source_tokens[position]
            ]
        embeddings[target_positions] = tuned_embeddings[position]
    return _replace_prompt(tuned, text, embeddings)


def isolate_token(encoder: Encoder, tuned: Hypothesis, position: int) -> Hypothesis:
    """Return a hypothesis that consists of the tuned embedding at `position`."""
    return _replace_prompt(tuned, _SINGLE_TOKEN_TEXT, get_embeddings(encoder, tuned)[[position]])


def blend_tokens(
    encoder: Encoder, hypothesis: Hypothesis, words_by_selector: Mapping[str, Sequence[str]]
) -> Hypothesis:
    """Replace each selected token's embedding with the mean embedding of its words."""
    embeddings = get_embeddings(encoder, hypothesis)
    for selector, words in words_by_selector.items():
        # With a leading space, a word is tokenized as it is within a sentence.
        word_embeddings = [embed_text(encoder, f" {word}").mean(0) for word in words]
        positions = parse_token_positions(encoder, hypothesis.text, selector)
        embeddings[positions] = torch.stack(word_embeddings).mean(0)
    return _replace_prompt(hypothesis, hypothesis.text, embeddings)


def read_soft_prompt(path: Path) -> Tensor:
    """Read one tensor that `torch.save` wrote, without running any code in the file.

    Raises:
        ModsieveError: If the file contains anything else, or a value that is not finite.
    """
    try:
        tensor = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # an invalid pickle can raise almost any exception
        raise ModsieveError(
            f"{path} cannot be loaded as weights only ({type(error).__name__})"
        ) from None
    if not isinstance(tensor, Tensor) or not tensor.isfinite().all():
        raise ModsieveError(f"{path} must contain one tensor of finite numbers")
    return tensor.detach().float()


def find_nearest_words(encoder: Encoder, tuned: Hypothesis, word_count: int) -> StudyTable:
    """List each token's `word_count` nearest words by cosine, before and after tuning."""
    vocabulary = functional.normalize(encoder.outer_tensors["words"].float().cpu())

    def format_neighbors(embedding: Tensor, token: str) -> str:
        token_ids = (vocabulary @ embedding).topk(word_count + _EXTRA_NEIGHBOR_COUNT).indices
        words = [_decode_token(encoder, token_id).lower() for token_id in token_ids.tolist()]
        words = [word for word in dict.fromkeys(words) if word not in ("", token.lower())]
        return ", ".join(words[:word_count])

    before = embed_text(encoder, tuned.text)
    after = get_embeddings(encoder, tuned)
    rows = [
        {
            "position": position,
            "token": token,
            "cosine": float(functional.cosine_similarity(before[position], after[position], 0)),
            "before": format_neighbors(before[position], token),
            "after": format_neighbors(after[position], token),
        }
        for position, token in enumerate(list_tokens(encoder, tuned.text))
    ]
    title = "Nearest words, and the cosine between each token's tuned and untuned embedding"
    return StudyTable("words", title, rows, PlotSpec("bars", "token", ["cosine"]))
