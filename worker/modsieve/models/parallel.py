"""Runs one batch on each core, which scales better than parallelizing each operation."""

import math
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from threading import Thread
from typing import TypeVar, cast

import numpy as np
import torch
from numpy.typing import ArrayLike

from modsieve.array_types import Int64Array
from modsieve.models.config import DeviceConfig

T = TypeVar("T")
R = TypeVar("R")


def run_to_completion(steps: Generator[None, None, T]) -> T:
    """Exhaust a generator that yields between layers, and return its result."""
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        return cast(T, stop.value)


def split_balanced_batches(lengths: ArrayLike, config: DeviceConfig) -> list[Int64Array]:
    """Split sequence indices into batches of about equal token count, a multiple of the threads.

    The batches are consecutive ranges of the indices, and none is empty.
    """
    lengths = np.asarray(lengths, np.int64)
    if not len(lengths):
        return []
    total_tokens = max(1, int(lengths.sum()))
    batch_count = math.ceil(total_tokens / config.max_batch_tokens) * config.thread_count
    # A sequence goes to the batch that contains its midpoint, so two sequences get two threads.
    midpoints = lengths.cumsum() - lengths / 2
    batch_indices = (midpoints * batch_count / total_tokens).astype(np.int64)
    return np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(batch_indices)) + 1)


def parallel_map(function: Callable[[T], R], items: Iterable[T], config: DeviceConfig) -> list[R]:
    """Apply `function` on `config.thread_count` single-core threads, keeping the order."""
    if config.thread_count == 1:
        return list(map(function, items))
    pool = _get_thread_pool(config.thread_count, os.getpid())
    futures = [pool.submit(function, item) for item in items]
    wait(futures)  # so that nothing is still running when an error is raised
    return [future.result() for future in futures]


@cache
def _get_thread_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """`process_id` is part of the cache key because threads do not survive a fork."""
    return ThreadPoolExecutor(thread_count, "model", _limit_to_one_core, (torch.get_num_threads(),))


def _limit_to_one_core(default_thread_count: int) -> None:
    torch.get_num_threads()  # a thread's first torch call would otherwise undo the next line
    torch.set_num_threads(1)
    # That also changed the default for new threads, so a temporary thread restores it.
    restorer = Thread(target=torch.set_num_threads, args=(default_thread_count,))
    restorer.start()
    restorer.join()
