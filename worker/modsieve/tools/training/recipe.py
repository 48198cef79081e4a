"""The training recipe's keys, as pydantic models. A field's alias is its TOML key."""

import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from modsieve.errors import ModsieveError, format_validation_error
from modsieve.policy import ModelConfig
from modsieve.tools.calibration.thresholds import CalibrationTarget

DEFAULT_RECIPE_PATH = Path(__file__).with_suffix(".toml")


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", populate_by_name=True)


class MetaLabelRule(_Table):
    """Default labels for the posts whose `meta[field]` equals `value`."""

    field: str
    value: str
    labels: dict[str, Literal[0, 1]]


class ZeroShotQuery(_Table):
    """A hypothesis with which the untuned judge fills in a label of offensive posts."""

    label: str
    hypothesis: str
    negative_logit: float = Field(alias="no_below")
    positive_logit: float = Field(alias="yes_above")
    """From `negative_logit` to this, inclusive, the label stays unknown."""
    max_chars: int


class GateRecipe(_Table):
    """Refits a label's middle-layer prototypes to separate it from background traffic."""

    label: str
    background_sources: list[str] = Field(alias="ordinary")
    """Sources whose negative posts were not selected for resembling the label."""
    posts_per_class: int = Field(alias="posts")


class StageRecipe(_Table):
    """The settings that the screen and the judge have in common."""

    base: ModelConfig
    label_weights: dict[str, float]
    row_counts: dict[str, int] = Field({}, alias="rows")
    max_chars: int | None = None
    steps: int | None = None


class ScreenRecipe(StageRecipe):
    """The `[screen]` table."""

    context_fraction: float = Field(0.0, alias="buried_share")
    """The fraction of short posts that are also embedded among negative posts."""
    typo_fraction: float = Field(0.0, alias="misspelt_share")
    gates: list[GateRecipe] = []


class JudgeRecipe(StageRecipe):
    """The `[judge]` table."""

    hypothesis: str
    rank: int
    exit_posts: int = 0


class CalibrationRecipe(_Table):
    """The `[calibration]` table."""

    row_counts: dict[str, int] = Field(alias="rows")
    pseudo_labels: list[str] = Field(alias="model_labelled")
    synthetic_count: int = Field(alias="written")
    traffic_source: str = Field(alias="traffic")


class PolicyRecipe(_Table):
    """One output policy."""

    judged_labels: list[str] = Field([], alias="judged")
    targets: dict[str, CalibrationTarget] = Field(alias="labels")


class Recipe(_Table):
    """A validated recipe. `recipe.toml` documents the keys."""

    open_sources: list[str] = []
    meta_labels: list[MetaLabelRule] = []
    teacher_row_counts: dict[str, int] = Field({}, alias="taught")
    zero_shot_queries: list[ZeroShotQuery] = Field([], alias="questions")
    framed_count: int = Field(0, alias="framed")
    distilled_count: int = Field(0, alias="distilled")
    screen: ScreenRecipe
    judge: JudgeRecipe
    labels: dict[str, dict[str, Any]]
    calibration: CalibrationRecipe
    policies: dict[str, PolicyRecipe]


def load_recipe(path: Path | None = None) -> Recipe:
    """Read a recipe, by default the one for the shipped policies.

    Raises:
        ModsieveError: If the file is unreadable or invalid.
    """
    path = path or DEFAULT_RECIPE_PATH
    try:
        return Recipe.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
    except ValidationError as error:
        raise ModsieveError(f"{path}: {format_validation_error(error)}") from None
    except (OSError, ValueError) as error:
        raise ModsieveError(f"{path}: {error}") from None
