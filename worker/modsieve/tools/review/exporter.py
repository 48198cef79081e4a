"""The `modsieve review export` workflow."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from modsieve.errors import ModsieveError
from modsieve.tools.review.csv_export import format_queue_csv
from modsieve.tools.review.label_studio import format_labeling_config, format_tasks
from modsieve.tools.review.payload import check_payload_size
from modsieve.tools.review.queue import (
    DEFAULT_SAMPLE_FRACTION,
    QueueTier,
    build_queue,
    get_tier,
    limit_queue,
    parse_review_record,
)
from modsieve.verdicts import ReviewRecord


@dataclass(frozen=True, slots=True, kw_only=True)
class ExportConfig:
    """The options of `modsieve review export`."""

    output_format: Literal["csv", "label-studio"] = "csv"
    label_names: Sequence[str] = ()
    """The labels that moderators decide. Empty means every label of the records."""
    limit: int | None = None
    sample_fraction: float = DEFAULT_SAMPLE_FRACTION


@dataclass(frozen=True, slots=True)
class ExportResult:
    """The files to write, and messages for the user."""

    content: bytes
    labeling_config: bytes
    messages: list[str]


def parse_exportable_record(record: Any) -> ReviewRecord:
    """Validate a stored review record. Raise `PostError` if it could not be imported again."""
    review_record = parse_review_record(record)
    if review_record.needs_review:
        check_payload_size(review_record)
    return review_record


def export_queue(records: Iterable[ReviewRecord], config: ExportConfig) -> ExportResult:
    """Deduplicate, sort, limit and format `records`.

    Raises:
        ModsieveError: If the queue has no label with a name in `config.label_names`.
    """
    queue = build_queue(records)
    label_names = _select_labels(queue, config.label_names)
    selected = queue
    if config.limit is not None:
        selected = limit_queue(queue, config.limit, config.sample_fraction)
    if config.output_format == "csv":
        content = format_queue_csv(selected, label_names)
    else:
        content = format_tasks(selected, label_names)
    return ExportResult(content, format_labeling_config(label_names), _summarize(queue, selected))


def _select_labels(queue: Sequence[ReviewRecord], requested_names: Sequence[str]) -> list[str]:
    available_names = list(dict.fromkeys(name for record in queue for name in record.labels))
    for name in requested_names:
        if queue and name not in available_names:
            raise ModsieveError(
                f"--label {name}: the records have only {', '.join(available_names)}"
            )
    return list(dict.fromkeys(requested_names)) or available_names


def _summarize(queue: Sequence[ReviewRecord], selected: Sequence[ReviewRecord]) -> list[str]:
    available_counts = Counter(map(get_tier, queue))
    selected_counts = Counter(map(get_tier, selected))
    messages = [
        f"Exported {len(selected):,} of {len(queue):,} posts: "
        f"{selected_counts[QueueTier.THREAT]:,} flagged as threats, "
        f"{selected_counts[QueueTier.FLAGGED]:,} other flagged posts, "
        f"{selected_counts[QueueTier.AUDIT]:,} audit samples."
    ]
    omitted_threat_count = available_counts[QueueTier.THREAT] - selected_counts[QueueTier.THREAT]
    if omitted_threat_count:
        messages.append(f"warning: --limit omits {omitted_threat_count:,} posts flagged as threats")
    if available_counts[QueueTier.AUDIT] and not selected_counts[QueueTier.AUDIT]:
        messages.append("warning: no audit sample fits in --limit, so recall cannot be estimated")
    return messages
