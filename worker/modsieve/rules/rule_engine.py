"""The rule pipeline: word rules, masks, then graph rules."""

from collections.abc import Collection, Iterable, Sequence

from modsieve.policy import AmrParserConfig
from modsieve.posts import Post, check_text_length
from modsieve.rules.amr.matcher import AmrRuleMatcher, GraphMatchRequest
from modsieve.rules.amr.parser import AmrParser
from modsieve.rules.loader import load_policy_rules
from modsieve.rules.phrase_matcher import PhraseMatcher
from modsieve.rules.schema import ExamplePost, Rule, RuleMatch, RuleResult
from modsieve.text.normalizer import normalize_text

__all__ = ["RuleEngine", "RuleMatch", "RuleResult", "apply_masks", "load_policy_rules"]


def apply_masks(text: str, matches: Iterable[RuleMatch]) -> str:
    """Replace the spans of mask matches with spaces. Offsets are preserved."""
    spans = {span for match in matches if match.effect == "mask" for span in match.spans}
    if not spans:
        return text
    characters = list(text)
    for start, end in spans:
        characters[start:end] = " " * (end - start)
    return "".join(characters)


class RuleEngine:
    """Matches a list of rules against batches of posts.

    Args:
        rules: The rules. Disabled ones are ignored.
        amr: The AMR parser's settings. It is loaded, with torch, only if there is a graph rule.
        device: The parser's device.

    Attributes:
        rules: The enabled rules.
        parser: The AMR parser, if one was loaded.
        warnings: Messages to show to the user at start-up.

    Raises:
        PolicyError: If a phrase or a pattern is invalid.
        ModelError: If the parser cannot be loaded.
    """

    def __init__(
        self, rules: Iterable[Rule], amr: AmrParserConfig | None = None, device: str = "auto"
    ) -> None:
        self.rules = [rule for rule in rules if rule.enabled]
        graph_rules = [rule for rule in self.rules if rule.graph]
        self.has_graph_rules = bool(graph_rules)
        self._phrase_matcher = PhraseMatcher([rule for rule in self.rules if rule.words])
        self._graph_matcher = AmrRuleMatcher(graph_rules)
        self.parser = AmrParser(amr, device) if graph_rules and amr else None

        self.warnings: list[str] = []
        if graph_rules and not self.parser:
            self.warnings.append(
                f"{len(graph_rules)} graph rules apply only to posts with an `amr` field, because "
                "there is no parser: set `model` under [amr] to an amrlib model directory"
            )
        self.warnings += [
            f"{rule.display_name} has no anchor word, so it requires a graph for every post"
            for rule in self._graph_matcher.unanchored_rules
        ]

    def match_batch(
        self,
        posts: Sequence[Post],
        normalized_texts: Sequence[str],
        decidable_labels: Collection[str] = (),
    ) -> dict[int, RuleResult]:
        """Run every rule on a batch.

        Args:
            posts: The posts, for their original texts and `amr` graphs.
            normalized_texts: `normalize_text(post.text)` for each post.
            decidable_labels: Labels that a flagging word rule decides alone. Once one is flagged,
                the post is not parsed for that label's graph rules.

        Returns:
            Results by post index, only for posts with a match or a note. Spans are offsets into
            the normalized text.
        """
        results = self._phrase_matcher.match_batch(normalized_texts, [post.text for post in posts])
        requests = {
            index: _create_graph_request(
                post, normalized_texts[index], results.get(index), decidable_labels
            )
            for index, post in enumerate(posts)
            if post.amr or self.has_graph_rules
        }
        if not requests:
            return results

        self._graph_matcher.match_batch(list(requests.values()), self.parser)
        for index, request in requests.items():
            if request.result.matches or request.result.notes:
                word_result = results.get(index) or RuleResult()
                results[index] = self._merge_results(word_result, request, posts[index])
        return results

    def match_posts(self, posts: Sequence[Post]) -> list[RuleResult]:
        """Normalize `posts`, and return one result for each of them.

        Raises:
            PostError: If a post's text is too long.
        """
        for post in posts:
            check_text_length(post.text)
        results = self.match_batch(posts, [normalize_text(post.text) for post in posts])
        return [results.get(index) or RuleResult() for index in range(len(posts))]

    def check_examples(self) -> list[str]:
        """Return a message for each `matches` or `misses` example that its rule fails."""
        examples: list[tuple[Rule, ExamplePost, bool]] = []
        for rule in self.rules:
            examples += [(rule, example, True) for example in rule.matches]
            examples += [(rule, example, False) for example in rule.misses]
        results = self.match_posts(
            [Post(example.text, amr=example.amr) for _, example, _ in examples]
        )

        failures = []
        for (rule, example, should_match), result in zip(examples, results, strict=True):
            quoted_example = repr(example.text or example.amr)
            is_match = any(match.rule == rule.name for match in result.matches)
            has_graph_source = example.amr or self.parser
            if rule.graph and not is_match and (result.notes or not has_graph_source):
                cause = "; ".join(result.notes) or "there is no graph and no parser"
                failures.append(
                    f"{rule.display_name} could not be evaluated on {quoted_example}: {cause}"
                )
            elif should_match and not is_match:
                failures.append(f"{rule.display_name} should match {quoted_example}")
            elif is_match and not should_match:
                failures.append(f"{rule.display_name} should not match {quoted_example}")
        return failures

    def _merge_results(
        self, word_result: RuleResult, request: GraphMatchRequest, post: Post
    ) -> RuleResult:
        """Combine word and graph results. Word rules run again if a graph rule masked words."""
        graph_result = request.result
        masked_text = apply_masks(request.masked_text, graph_result.matches)
        if masked_text != request.masked_text:
            word_masks = [match for match in word_result.matches if match.effect == "mask"]
            results = self._phrase_matcher.match_batch([masked_text], [post.text])
            word_result = results.get(0) or RuleResult()
            word_result.matches = word_masks + word_result.matches
        return RuleResult(
            word_result.matches + graph_result.matches,
            word_result.unchecked_labels | graph_result.unchecked_labels,
            word_result.notes + graph_result.notes,
        )


def _create_graph_request(
    post: Post, text: str, word_result: RuleResult | None, decidable_labels: Collection[str]
) -> GraphMatchRequest:
    matches = word_result.matches if word_result else []
    flagged_labels = {match.label for match in matches if match.effect == "flag" and match.label}
    decided_labels = flagged_labels.intersection(decidable_labels)
    return GraphMatchRequest(post.amr, text, apply_masks(text, matches), decided_labels)
