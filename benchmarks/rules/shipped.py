"""Measure the shipped rules: python benchmarks/rules/shipped.py DATA

It fails if a flagging rule is under 90% precision on development data, if its score is not that
precision, or if the rules escalate 0.3% of unlabeled tweets.
"""

import sys
import tomllib
from pathlib import Path

from modsieve.policy import SHIPPED_DIRECTORY
from modsieve.posts import Post
from modsieve.reading import read_posts
from modsieve.rules.loader import read_rules
from modsieve.rules.rule_engine import RuleEngine
from modsieve.tools.rule_mining.dataset import RuleDataset, find_matches_by_rule

MIN_PRECISION = 0.9
MAX_ESCALATION_RATE = 0.003


def read_files(directory: Path, *names: str) -> list[Post]:
    """Read the posts of several data files."""
    return [post for name in names for post in read_posts(directory / f"{name}.jsonl.gz")]


def read_held_out_posts(directory: Path, *names: str) -> list[Post]:
    """Read the held-out rows of HASOC's training files, since HASOC has no development files."""
    tables = tomllib.loads(Path(__file__).with_name("held-out-rows.toml").read_text())
    held_out_posts = []
    for name in names:
        posts = read_files(directory, f"{name}.train")
        if len(posts) != tables[name]["row_count"]:
            sys.exit(f"{name}.train has {len(posts)} rows; expected {tables[name]['row_count']}")
        bitmask = int(tables[name]["bitmask"], 16)
        held_out_posts += [post for index, post in enumerate(posts) if (bitmask >> index) & 1]
    return held_out_posts


def main(directory: Path) -> None:
    hasoc_development_posts = read_held_out_posts(directory, "hasoc2020", "hasoc2021")
    posts_by_split = {
        "dev": hasoc_development_posts + read_files(directory, "jigsaw.dev"),
        # Reported separately, because its labels count a profane hashtag as negative.
        "dev 2019": read_held_out_posts(directory, "hasoc2019"),
        "test": read_files(directory, "hasoc2020.test", "hasoc2021.test", "jigsaw.test"),
    }
    engine = RuleEngine(read_rules(SHIPPED_DIRECTORY / "files/rules.toml"))
    matches_by_split = {
        split: find_matches_by_rule(engine, posts) for split, posts in posts_by_split.items()
    }

    failures = []
    for rule in engine.rules:
        if rule.effect != "flag":
            continue
        cells = [f"{rule.name:16}"]
        for split, posts in posts_by_split.items():
            dataset = RuleDataset(posts, str(rule.label))
            metrics = dataset.compute_metrics(matches_by_split[split][rule.name])
            cells.append(f"{split} {metrics.precision:.1%} of {metrics.match_count}")
            if split == "dev" and not MIN_PRECISION <= round(metrics.precision, 2) == rule.score:
                failures.append(f"the precision of {rule.name}")
        print(*cells, sep="   ")

    tweets = read_files(directory, "tweets.dev")
    escalated_count = sum(
        any(match.effect == "escalate" for match in result.matches)
        for result in engine.match_posts(tweets)
    )
    print(f"escalated: {escalated_count} of {len(tweets):,} tweets")
    if escalated_count >= MAX_ESCALATION_RATE * len(tweets):
        failures.append("the escalation rate")
    if failures:
        sys.exit(f"out of bounds: {', '.join(failures)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
