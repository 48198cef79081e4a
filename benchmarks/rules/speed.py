"""Measure rule matching in posts per CPU second: python -m benchmarks.rules.speed DATA"""

import random
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from more_itertools import chunked

from modsieve.policy import SHIPPED_DIRECTORY
from modsieve.posts import Post
from modsieve.reading import read_posts
from modsieve.rules.loader import read_rules
from modsieve.rules.rule_engine import RuleEngine
from modsieve.rules.schema import Rule
from modsieve.text.lexicon import load_lexicon
from modsieve.text.normalizer import normalize_text
from modsieve.tools.rule_mining.features import DEFAULT_FEATURE_COUNT, extract_graph_features

BATCH_SIZE = 256
RUN_COUNT = 5


def measure_throughput(name: str, rules: Sequence[Rule], posts: Sequence[Post]) -> None:
    """Print the best of several runs of `match_batch`. Normalization is not timed."""
    engine = RuleEngine(rules)
    batches = [
        (batch, [normalize_text(post.text) for post in batch])
        for batch in chunked(posts, BATCH_SIZE)
    ]
    durations = []
    for _ in range(RUN_COUNT):
        start_time = time.process_time()
        match_count = sum(
            len(result.matches)
            for batch in batches
            for result in engine.match_batch(*batch).values()
        )
        durations.append(time.process_time() - start_time)
    print(
        f"{name}: {len(posts) / min(durations):,.0f} posts/s, "
        f"{match_count / len(posts):.2f} matches per post"
    )


def create_word_rules(phrases: Sequence[str]) -> list[Rule]:
    """Return one rule for every phrase."""
    return [Rule(name=str(index), label="x", words=(text,)) for index, text in enumerate(phrases)]


def main(data_directory: Path) -> None:
    generator = random.Random(0)
    tweets = list(read_posts(data_directory / "tweets.dev.jsonl.gz"))
    measure_throughput("shipped rules", read_rules(SHIPPED_DIRECTORY / "files/rules.toml"), tweets)

    vocabulary = list(load_lexicon().rank)[1000:]  # Real words, so that many posts match.
    phrases = generator.sample(vocabulary, 7000)
    phrases += [" ".join(generator.sample(vocabulary[:3000], 2)) for _ in range(3000)]
    measure_throughput("10,000 word rules", create_word_rules(phrases), tweets)

    # The reversed words are not in the lexicon, so the rules must de-obfuscate them.
    new_words = [word[::-1] for word in generator.sample(vocabulary, 3000) if len(word) > 4]
    measure_throughput("1,000 rules on new words", create_word_rules(new_words[:1000]), tweets)

    posts = list(read_posts(data_directory / "amr/hasoc2021_parsed.test.jsonl"))
    rules = read_rules(data_directory / "amr/hasoc2021_rules.json")
    counts = Counter(
        feature for post in posts for feature in sorted(extract_graph_features(post.amr))
    )
    edges = [feature for feature, _ in counts.most_common(DEFAULT_FEATURE_COUNT) if ":" in feature]
    for pattern in generator.sample(edges, 100 - len(rules)):
        rules.append(Rule(name=pattern, label="x", graph=(pattern,)))
    measure_throughput("100 graph rules, from PENMAN text to evidence", rules, posts)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
