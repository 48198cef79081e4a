"""Explained moderation verdicts for posts, from Kafka, the command line or Python."""

from typing import TYPE_CHECKING, Any

from modsieve.errors import ModsieveError
from modsieve.posts import Post
from modsieve.verdicts import LabelVerdict, Verdict

if TYPE_CHECKING:
    from modsieve.moderator import Moderator

__all__ = ["LabelVerdict", "Moderator", "ModsieveError", "Post", "Verdict"]


def __getattr__(name: str) -> Any:
    if name == "Moderator":  # it imports torch, which `modsieve --help` should not wait for
        from modsieve.moderator import Moderator

        return Moderator
    raise AttributeError(name)
