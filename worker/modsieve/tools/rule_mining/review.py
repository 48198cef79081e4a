"""The interactive loop of `modsieve rules review`."""

from collections.abc import Callable
from pathlib import Path

from modsieve.errors import ModsieveError
from modsieve.rules.loader import build_rule, read_rules
from modsieve.rules.potato import generate_rule_name
from modsieve.rules.schema import Rule
from modsieve.tools.rule_mining.dataset import RuleDataset
from modsieve.tools.rule_mining.refine import refine_rule
from modsieve.tools.rule_mining.rule_files import (
    append_rule_tables,
    format_rule,
    read_existing_rules,
)
from modsieve.tools.rule_mining.suggest import (
    MiningConfig,
    Suggestion,
    make_name_unique,
    suggest_rules,
)

_ACTION_PROMPT = "[a]ccept, [r]eject, [e]dit, re[f]ine, [m]ore examples, [s]kip or [q]uit"
_EDIT_PROMPT = "Separate patterns with `;`, and prefix one with `!` to forbid it"
_INITIAL_EXAMPLE_COUNT = 3
_MAX_EXAMPLE_CHARS = 280


class ReviewSession:
    """Presents suggestions one at a time, and appends every decision to a rule file at once.

    Args:
        path: The TOML file to create or extend.
        dataset: The posts to mine.
        config: The mining settings.
        read_input: Shows a prompt and returns the user's answer.
        write_line: Shows one line, which may contain post text.

    Raises:
        PolicyError: If `path` is invalid or cannot be written.
    """

    def __init__(
        self,
        path: Path,
        dataset: RuleDataset,
        config: MiningConfig,
        read_input: Callable[[str], str],
        write_line: Callable[[str], None],
    ) -> None:
        self._path = path
        self._dataset = dataset
        self._config = config
        self._read_input = read_input
        self._write_line = write_line
        self._existing_rules = read_existing_rules(path, dataset.label)
        self._flagged_indexes = dataset.find_flagged(self._existing_rules)
        append_rule_tables(path, ())  # An unwritable file must fail before the first answer.

    def review_suggestions(self) -> None:
        """Run until the suggestions end or the user quits."""
        dataset = self._dataset
        for suggestion in suggest_rules(dataset, self._config, self._existing_rules):
            new_indexes = suggestion.matched_indexes - self._flagged_indexes
            if not self._config.accepts_metrics(dataset.compute_metrics(new_indexes)):
                continue
            should_continue = self._review_suggestion(suggestion)
            if not should_continue:
                break
        else:
            self._write_line("\nThere are no more suggestions.")
        self._write_line(f"{self._path} has {dataset.compute_metrics(self._flagged_indexes)}")

    def _review_suggestion(self, suggestion: Suggestion) -> bool:
        """Prompt until the user decides. Return False if the user quits."""
        rule = suggestion.rule
        matched_indexes = suggestion.matched_indexes
        example_count = _INITIAL_EXAMPLE_COUNT
        while True:
            self._print_rule(rule, matched_indexes, example_count)
            match self._read_input(_ACTION_PROMPT).strip().lower():
                case "a" | "accept":
                    self._flagged_indexes |= matched_indexes
                    comment = str(self._dataset.compute_metrics(matched_indexes))
                    self._save_rule(self._dataset.assign_score(rule, matched_indexes), comment)
                    return True
                case "r" | "reject":
                    disabled_rule = suggestion.rule.model_copy(update={"enabled": False})
                    self._save_rule(disabled_rule, "Rejected in review")
                    return True
                case "s" | "skip":
                    return True
                case "q" | "quit":
                    return False
                case "m" | "more":
                    example_count *= 3
                case "e" | "edit" | "f" | "refine" as answer:
                    try:
                        rule, matched_indexes = self._change_rule(rule, answer in ("e", "edit"))
                    except ModsieveError as error:
                        self._write_line(f"error: {error}")

    def _print_rule(self, rule: Rule, matched_indexes: set[int], example_count: int) -> None:
        compute_metrics = self._dataset.compute_metrics
        forbidden_patterns = [f"!{pattern}" for pattern in rule.unless]
        combined_indexes = self._flagged_indexes | matched_indexes
        self._write_line("\n" + "; ".join([*rule.words, *rule.graph, *forbidden_patterns]))
        self._write_line(f"  this rule:        {compute_metrics(matched_indexes)}")
        self._write_line(f"  the set now:      {compute_metrics(self._flagged_indexes)}")
        self._write_line(f"  the set with it:  {compute_metrics(combined_indexes)}")
        examples = self._dataset.sample_examples(matched_indexes, example_count)
        for outcome, texts in zip(("true ", "false"), examples, strict=True):
            for text in texts:
                self._write_line(f"  {outcome}  {' '.join(text.split())[:_MAX_EXAMPLE_CHARS]}")

    def _change_rule(self, rule: Rule, is_edit: bool) -> tuple[Rule, set[int]]:
        """Return the user's edit or the refinement of `rule`, and the posts that it matches."""
        if is_edit:
            new_rule: Rule | None = self._read_edited_rule()
        else:
            new_rule = refine_rule(rule, self._dataset).refined_rule
        if new_rule is None:
            raise ModsieveError("no filler of the wildcard has enough precision")
        masks = [existing for existing in self._existing_rules if existing.effect == "mask"]
        return new_rule, self._dataset.match_rules([*masks, new_rule])[new_rule.name]

    def _read_edited_rule(self) -> Rule:
        parts = [part.strip() for part in self._read_input(_EDIT_PROMPT).split(";")]
        required_patterns = [part for part in parts if part and not part.startswith("!")]
        is_graph_rule = any("(" in pattern and "/" in pattern for pattern in required_patterns)
        fields = {
            "name": self._make_name_unique(generate_rule_name(" ".join(required_patterns))),
            "label": self._dataset.label,
            "graph" if is_graph_rule else "words": required_patterns,
            "unless": [part[1:].strip() for part in parts if part.startswith("!")],
        }
        return build_rule(fields, "your edit")

    def _make_name_unique(self, name: str) -> str:
        return make_name_unique(name, {rule.name for rule in read_rules(self._path)})

    def _save_rule(self, rule: Rule, comment: str) -> None:
        renamed_rule = rule.model_copy(update={"name": self._make_name_unique(rule.name)})
        append_rule_tables(self._path, [format_rule(renamed_rule, comment)])
