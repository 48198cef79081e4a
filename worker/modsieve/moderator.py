"""The Python interface: a synchronous client of an in-process engine."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from modsieve.engine.client import InProcessClient
from modsieve.engine.config import EngineConfig
from modsieve.engine.engine import Engine
from modsieve.engine.frontend import Frontend
from modsieve.engine.metrics import EngineMetrics
from modsieve.engine.model_runner import TorchModelRunner
from modsieve.errors import ModelError, PostError, WorkerError
from modsieve.models.device import select_device
from modsieve.pipeline.batching import batch_by_token_count
from modsieve.pipeline.pipeline import Pipeline
from modsieve.policy import Policy, load_policy
from modsieve.posts import Post, check_text_length, replace_surrogates
from modsieve.records import FieldMap
from modsieve.text.windows import estimate_tokens
from modsieve.verdicts import Verdict

PostLike = str | Post | Mapping[str, Any]

_MIN_CHUNK_TOKENS = 60_000  # enough to fill the judge's batches, in bounded memory
_DEFAULT_FIELDS = FieldMap()


class Moderator:
    """`Moderator.load("default").classify(["some text"])`. Calls from threads are serialized."""

    def __init__(self, runner: TorchModelRunner) -> None:
        self.runner = runner
        self.policy = runner.policy
        self.pipeline = Pipeline(runner.build_pipeline_spec())
        config = EngineConfig.for_device(runner.device_config.max_batch_tokens)
        chunk_tokens = max(_MIN_CHUNK_TOKENS, config.screen.batch_tokens)
        # Latency does not matter here, and the threads idle less with one batch for each chunk.
        self.engine_config = replace(
            config, screen=replace(config.screen, batch_tokens=chunk_tokens)
        )
        self._metrics = EngineMetrics()
        self._lock = threading.Lock()

    @classmethod
    def load(
        cls,
        policy: str | Path | Policy = "default",
        *,
        device: str = "auto",
        precision: str = "auto",
    ) -> Self:
        """Load a policy, downloading and converting its base models on first use.

        Args:
            policy: A shipped policy's name, a TOML file, or a directory with `policy.toml`.
            device: `auto`, `cpu`, `cuda` or `cuda:N`.
            precision: `auto`, `int8`, `bf16`, `fp16` or `fp32`.

        Raises:
            PolicyError: If the policy or one of its files is invalid.
            ModelError: If a model cannot be downloaded, or the device cannot be used.
        """
        if not isinstance(policy, Policy):
            policy = load_policy(policy)
        return cls(TorchModelRunner(policy, select_device(device, precision)))

    def warm_up(self) -> None:
        """Load and run every model now. Otherwise the judge loads when a post first needs it."""
        self.pipeline.warm_up()
        self.runner.warm_up()

    def classify(self, posts: Iterable[PostLike]) -> list[Verdict]:
        """Return one verdict for each post, in order.

        Args:
            posts: Texts, `Post` objects, or dicts with `text` and optionally `id`, `community`,
                `meta` and `amr`. A pandas Series of texts works too. A text or dict without an
                id gets its position.

        Raises:
            TypeError: If `posts` is a single post or a DataFrame, or an item has another type.
            PostError: If a text is too long, or a dict is not a valid post.
            ModelError: If a model fails.
        """
        return list(self.stream(posts))

    def stream(self, posts: Iterable[PostLike]) -> Iterator[Verdict]:
        """Like `classify`, but lazy, so that memory does not grow with the input."""
        if isinstance(posts, str | bytes | Post | Mapping):
            raise TypeError(f"pass a list of posts, not one {type(posts).__name__}: [post]")
        if hasattr(posts, "columns"):
            raise TypeError(
                'pass a column or the rows, not a table: frame["text"] or frame.to_dict("records")'
            )
        converted_posts = (_to_post(item, index) for index, item in enumerate(posts))
        chunk_tokens = self.engine_config.screen.batch_tokens
        chunks = batch_by_token_count(converted_posts, _estimate_post_tokens, chunk_tokens)
        return (verdict for chunk in chunks for verdict in self._classify_chunk(chunk))

    def create_frontend(self, max_consecutive_failures: int = 20) -> Frontend[Any]:
        """Return a frontend with its own engine over these models, for use on one thread."""
        engine = Engine(self.engine_config, self._metrics)
        engine.runners[0] = self.runner
        return Frontend(
            self.pipeline,
            InProcessClient(engine),
            self.engine_config,
            self._metrics,
            max_consecutive_failures=max_consecutive_failures,
        )

    def _classify_chunk(self, posts: list[Post]) -> list[Verdict]:
        verdicts: dict[int, Verdict] = {}
        with self._lock:
            frontend = self.create_frontend()
            try:
                frontend.submit(posts, range(len(posts)))
                while len(verdicts) < len(posts):
                    for completion in frontend.poll():
                        if completion.error:
                            post_id = posts[completion.tags[0]].id
                            raise ModelError(f"post {post_id}: {completion.error}")
                        verdicts.update(zip(completion.tags, completion.verdicts, strict=True))
            except WorkerError as error:
                raise ModelError(str(error)) from None
        return [verdicts[index] for index in range(len(posts))]


def _estimate_post_tokens(post: Post) -> int:
    return estimate_tokens(post.text)


def _to_post(item: PostLike, index: int) -> Post:
    if isinstance(item, Mapping):
        try:
            return _DEFAULT_FIELDS.to_post(item, fallback_id=str(index))
        except PostError as error:
            raise PostError(error.code, f"post {index}: {error}") from None
    post = item if isinstance(item, Post) else Post(item, id=str(index))
    if not isinstance(post.text, str):
        raise TypeError(f"post {index} is a {type(post.text).__name__}, not a text, dict or Post")
    check_text_length(post.text)
    text = replace_surrogates(post.text)
    return post if text == post.text else replace(post, text=text)
