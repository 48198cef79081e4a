"""The `modsieve eval` workflow: read posts, classify them, compare, and write files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from modsieve.decisions import get_deduplication_key
from modsieve.errors import ModsieveError
from modsieve.file_utils import write_atomically
from modsieve.policy import Policy, load_policy
from modsieve.posts import Post
from modsieve.reading import Entry, InputError, Layout
from modsieve.reading.layout import normalize_column_name
from modsieve.tools.evaluation.baselines import (
    LoggedScore,
    build_score_baseline,
    build_verdict_baseline,
    format_policy_names,
)
from modsieve.tools.evaluation.comparison import compare_predictions
from modsieve.tools.evaluation.examples import collect_examples, format_examples_csv
from modsieve.tools.evaluation.policy_diff import diff_policies
from modsieve.tools.evaluation.predictions import Prediction, PredictionSet, run_moderator
from modsieve.tools.evaluation.quality_gates import QualityGate
from modsieve.tools.evaluation.slices import check_field, suggest_fields
from modsieve.tools.evaluation.stages import StageAblation, run_stage_ablation
from modsieve.tools.evaluation.summary import Evaluation, summarize_verdicts
from modsieve.verdicts import Verdict

if TYPE_CHECKING:
    from modsieve.moderator import Moderator

_FILE_FIELD = "file"


class SourceReader(Protocol):
    """Reads files and topics. `modsieve.cli.inputs.Inputs` implements it."""

    layout: Layout

    def read_entries(self, sources: Iterable[Path], names: Iterable[str], /) -> Iterator[Entry]: ...
    def read_verdicts(self, source: Path, /) -> Iterator[Verdict]: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class EvaluationConfig:
    """The options of `modsieve eval`. At most one `baseline_*` source may be set."""

    sources: Sequence[Path]
    policy: str = "default"
    use_stored_verdicts: bool = True
    """If every row is a stored verdict, evaluate those instead of running `policy`."""
    baseline_policy: str | None = None
    baseline_verdicts: Path | None = None
    baseline_scores: Sequence[str] = ()
    """Each is `[LABEL=]FIELD[:THRESHOLD]`."""
    default_score_threshold: float = 0.5
    slice_fields: Sequence[str] = ()
    stage_sample_size: int = 300
    quality_gates: Sequence[str] = ()
    """Each is `[[LABEL.]METRIC=]VALUE`."""
    report_path: Path | None = None
    export_path: Path | None = None

    @property
    def output_paths(self) -> list[Path]:
        return [path for path in (self.report_path, self.export_path) if path]


@dataclass(frozen=True, slots=True)
class EvaluationResult:
    """The evaluation, and the predictions that the report and the export quote."""

    evaluation: Evaluation
    gate_failures: list[str]
    candidate: PredictionSet[Verdict]
    baseline: PredictionSet[Prediction] | None


def run_evaluation(
    config: EvaluationConfig, reader: SourceReader, load_moderator: Callable[[Policy], "Moderator"]
) -> EvaluationResult:
    """Evaluate a policy or stored verdicts.

    Args:
        config: What to evaluate.
        reader: Reads `config.sources` and `config.baseline_verdicts`.
        load_moderator: Loads a policy's models. It is not called for stored verdicts.

    Raises:
        ModsieveError: If an option or the input is invalid. This is checked before any model runs.
    """

    def run_policy(policy: Policy, posts: Sequence[Post]) -> PredictionSet[Verdict]:
        return run_moderator(load_moderator(policy), posts)

    _check_output_paths(config)
    gates = [QualityGate.parse(option) for option in config.quality_gates]
    policy = load_policy(config.policy)
    baseline_policy = load_policy(config.baseline_policy) if config.baseline_policy else None
    entries = _read_entries(reader, config.sources, list(policy.labels))
    posts = [entry.post for entry in entries]
    slice_fields = _select_slice_fields(config, posts)

    candidate = _get_stored_verdicts(entries) if config.use_stored_verdicts else None
    label_names = candidate.label_names if candidate else list(policy.labels)
    baseline = _read_baseline(config, reader, posts, label_names)
    differences = None
    stages: list[StageAblation] = []
    if candidate is None:
        if baseline_policy:
            differences = diff_policies(baseline_policy, policy)
        # The full run comes first, so that one-time costs are not charged to the small sample.
        candidate = run_policy(policy, posts)
        stages = run_stage_ablation(policy, posts, config.stage_sample_size, run_policy)
    if baseline_policy:
        baseline = run_policy(baseline_policy, posts)

    comparison = None
    if baseline:
        comparison = compare_predictions(baseline, candidate, slice_fields, differences)
    evaluation = summarize_verdicts(candidate, comparison, slice_fields, stages)
    failures = [failure for gate in gates for failure in gate.iter_failures(evaluation)]
    return EvaluationResult(evaluation, failures, candidate, baseline)


def write_output_files(config: EvaluationConfig, result: EvaluationResult) -> None:
    """Write the HTML report and the CSV export, if `config` has paths for them."""
    if not config.output_paths:
        return
    examples = collect_examples(result.candidate, result.baseline)
    if config.report_path:
        from modsieve.tools.evaluation.html_report import render_report  # imports matplotlib

        page = render_report(result.evaluation, result.candidate, result.baseline, examples)
        write_atomically(config.report_path, page.encode())
    if config.export_path:
        write_atomically(config.export_path, format_examples_csv(examples))


def _check_output_paths(config: EvaluationConfig) -> None:
    input_paths = {path.resolve() for path in (*config.sources, config.baseline_verdicts) if path}
    for path in config.output_paths:
        if path.is_dir() or not path.parent.is_dir():
            raise ModsieveError(f"cannot write {path}: expected a file in an existing directory")
        if path.resolve() in input_paths:
            raise ModsieveError(f"{path} is an input, and would be overwritten")
    if len({path.resolve() for path in config.output_paths}) < len(config.output_paths):
        raise ModsieveError("--report and --export name the same file")


def _read_entries(
    reader: SourceReader, sources: Sequence[Path], label_names: Sequence[str]
) -> list[Entry]:
    """Read all sources, keeping the last of several decisions on one verdict."""
    source_names = [source.name for source in sources]
    if len(set(source_names)) < len(sources):
        source_names = [str(source) for source in sources]
    entries_by_key = {}
    for source, source_name in zip(sources, source_names, strict=True):
        for entry in reader.read_entries([source], label_names):
            if len(sources) > 1:
                entry.post.meta.setdefault(_FILE_FIELD, source_name)
            entries_by_key[get_deduplication_key(entry.post)] = entry
    entries = list(entries_by_key.values())
    if not entries:
        raise ModsieveError(f"there are no posts in {', '.join(map(str, sources))}")

    expects_labels = reader.layout.label_columns or "label" in map(
        normalize_column_name, entries[0].post.meta
    )
    if expects_labels and not any(entry.post.labels for entry in entries):
        raise InputError(
            f"the label column matches none of the policy's labels ({', '.join(label_names)}): "
            f"pass --label-column {label_names[0]}=COLUMN, and --positive or --negative if needed"
        )
    return entries


def _select_slice_fields(config: EvaluationConfig, posts: Sequence[Post]) -> list[str]:
    fields = list(config.slice_fields)
    for field in fields:
        check_field(posts, field)
    if not fields and config.report_path:
        fields = suggest_fields(posts)
    if len(config.sources) > 1:
        fields.insert(0, _FILE_FIELD)
    return list(dict.fromkeys(fields))


def _get_stored_verdicts(entries: Sequence[Entry]) -> PredictionSet[Verdict] | None:
    """Return the entries' verdicts, or None if any entry lacks one."""
    verdicts = [entry.verdict for entry in entries if entry.verdict]
    if len(verdicts) < len(entries):
        return None
    return PredictionSet(format_policy_names(verdicts), [entry.post for entry in entries], verdicts)


def _read_baseline(
    config: EvaluationConfig,
    reader: SourceReader,
    posts: Sequence[Post],
    label_names: Sequence[str],
) -> PredictionSet[Prediction] | None:
    """Return the published verdicts or logged scores that `config` names, if any."""
    if config.baseline_verdicts:
        return build_verdict_baseline(posts, reader.read_verdicts(config.baseline_verdicts))
    if config.baseline_scores:
        logged_scores = [
            LoggedScore.parse(option, config.default_score_threshold)
            for option in config.baseline_scores
        ]
        return build_score_baseline(posts, logged_scores, label_names)
    return None
