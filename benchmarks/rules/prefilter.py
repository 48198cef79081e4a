"""Measure the parses that the keyword prefilter saves, and the matches that it loses.

python -m benchmarks.rules.prefilter DATA
"""

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from modsieve.posts import Post
from modsieve.reading import read_posts
from modsieve.rules.amr.graph import read_graph
from modsieve.rules.amr.graph_rules import GraphRuleSet
from modsieve.rules.amr.parser import split_sentences
from modsieve.rules.amr.prefilter import KeywordPrefilter
from modsieve.rules.loader import read_rules
from modsieve.rules.schema import Rule
from modsieve.text.normalizer import normalize_text


def measure_prefilter(rules: Sequence[Rule], posts: Sequence[Post]) -> None:
    """Print the prefilter's counts for `rules` on `posts`, which must have graphs."""
    rule_set = GraphRuleSet(rules)
    prefilter = KeywordPrefilter(rule_set.rules)
    counts = Counter[str]()
    for post in posts:
        text = normalize_text(post.text)
        candidates = prefilter.select_rules(text)
        graph_matches = rule_set.match_graph(read_graph(post.amr or ""))
        matched_names = {rule.name for rule, _ in graph_matches.matched_rules}
        sentences = list(split_sentences(text))
        counts.update(
            matches=len(matched_names),
            retained=len(matched_names & {candidate.rule.name for candidate in candidates}),
            posts=1 if candidates else 0,
            sentences=len(sentences),
            parsed=len(list(prefilter.select_sentences(candidates, text, sentences))),
        )
    print(
        f"{len(rules)} rules: parses {counts['parsed']} of {counts['sentences']} sentences "
        f"({1 - counts['parsed'] / counts['sentences']:.1%} saved) in {counts['posts']} of "
        f"{len(posts)} posts; retains {counts['retained']} of {counts['matches']} matches "
        f"({counts['retained'] / counts['matches']:.1%})"
    )


def main(data_directory: Path) -> None:
    rules = read_rules(data_directory / "amr/hasoc2021_rules.json")
    posts = list(read_posts(data_directory / "amr/hasoc2021_parsed.test.jsonl"))
    measure_prefilter(rules, posts)
    measure_prefilter([rule for rule in rules if ":" in rule.graph[0]], posts)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
