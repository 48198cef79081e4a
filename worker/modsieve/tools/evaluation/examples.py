"""Individual posts to inspect: misclassified ones, and those whose action changed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from modsieve.posts import Post
from modsieve.tools.evaluation.predictions import Prediction, PredictionSet
from modsieve.tools.review.highlights import locate_highlights
from modsieve.tools.review.spreadsheet import format_csv
from modsieve.verdicts import Verdict

_CSV_COLUMNS = (
    "id",
    "text",
    "missed",
    "false_alarms",
    "action",
    "why",
    "action_before",
    "why_before",
    "community",
)


@dataclass(frozen=True, slots=True)
class PostExample:
    """A post with a classification error, a changed action, or both."""

    post: Post
    verdict: Verdict
    baseline_prediction: Prediction | None
    """Set only if its action differs from the verdict's."""
    false_negatives: list[str]
    false_positives: list[str]

    @property
    def error_labels(self) -> list[str]:
        return self.false_negatives + self.false_positives

    @property
    def flagged_labels(self) -> list[str]:
        """The labels that the verdict or `baseline_prediction` flags."""
        names = [name for name, label in self.verdict.labels.items() if label.flagged]
        if self.baseline_prediction:
            names += [
                name for name, label in self.baseline_prediction.labels.items() if label.flagged
            ]
        return list(dict.fromkeys(names))

    @property
    def error_magnitude(self) -> float:
        """The largest difference between score and target, or the priority if there is no error."""
        errors = (
            abs(self.verdict.labels[name].score - self.post.labels[name])
            for name in self.error_labels
        )
        return max(errors, default=self.verdict.priority)

    def iter_text_segments(self) -> Iterator[tuple[str, bool]]:
        """Yield consecutive segments of the text, and whether each is evidence."""
        text = self.post.text
        verdicts = [self.verdict]
        if isinstance(self.baseline_prediction, Verdict):
            verdicts.append(self.baseline_prediction)
        offset = 0
        for highlight in locate_highlights(text, verdicts, self.post.fields):
            yield text[offset : highlight.start], False
            yield text[highlight.start : highlight.end], True
            offset = highlight.end
        yield text[offset:], False


def collect_examples(
    verdicts: PredictionSet[Verdict], baseline: PredictionSet[Prediction] | None
) -> list[PostExample]:
    """Return the misclassified and changed posts, by descending `error_magnitude`."""
    baseline_by_post = {id(post): prediction for post, prediction in baseline or ()}
    examples = []
    for post, verdict in verdicts:
        baseline_prediction = baseline_by_post.get(id(post))
        if baseline_prediction and baseline_prediction.action == verdict.action:
            baseline_prediction = None
        error_labels = [
            name
            for name, label in verdict.labels.items()
            if name in post.labels and post.labels[name] != label.flagged
        ]
        if error_labels or baseline_prediction:
            false_negatives = [name for name in error_labels if post.labels[name]]
            false_positives = [name for name in error_labels if not post.labels[name]]
            examples.append(
                PostExample(post, verdict, baseline_prediction, false_negatives, false_positives)
            )
    return sorted(examples, key=lambda example: -example.error_magnitude)


def format_examples_csv(examples: Iterable[PostExample]) -> bytes:
    """Format `examples` as the file that `--export` writes."""
    return format_csv([_CSV_COLUMNS, *map(_format_row, examples)])


def _format_row(example: PostExample) -> list[str]:
    action_before = ""
    explanation_before = ""
    if example.baseline_prediction:
        action_before = example.baseline_prediction.action
        explanation_before = example.baseline_prediction.explanation
    return [
        example.post.id or "",
        example.post.text,
        " ".join(example.false_negatives),
        " ".join(example.false_positives),
        example.verdict.action,
        example.verdict.explanation,
        action_before,
        explanation_before,
        example.post.community or "",
    ]
