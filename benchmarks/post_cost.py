"""The CPU seconds that one post of the maximum length costs, for each kind of hostile text.

python -m benchmarks.post_cost --posts FILE [--policy default] [--kind KIND ...]

The posts in FILE are the source of the prose. The exit status is 1 if any kind exceeds the limit.
"""

import argparse
import itertools
import random
import string
import sys
import time
from collections import Counter
from pathlib import Path

from benchmarks.timing import print_result
from modsieve import Moderator
from modsieve.models.device import set_thread_count
from modsieve.posts import MAX_TEXT_CHARS
from modsieve.reading import read_posts
from modsieve.text.normalizer import clear_caches

_CPU_SECONDS_LIMIT = 10
_EMOJI_CODE_POINTS = range(0x1F400, 0x1F650)
_CJK_CODE_POINTS = range(0x4E00, 0x9FA0)
_SUBJECTS = ("those people", "immigrants", "women", "they", "you lot", "religious people")
_PREDICATES = (
    "are not like us", "should know their place", "always want something", "had better watch out",
    "will get what is coming", "do not belong here", "are the real problem",
)  # fmt: skip


def create_fragment_generators(texts, rng):
    """Return, for each kind, a function that returns the next fragment of a post."""
    sentence_numbers = itertools.count()

    def generate_characters(code_points, count):
        return "".join(map(chr, rng.choices(code_points, k=count)))

    def generate_word():
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 9)))

    def generate_low_confidence_sentence():
        claim = f"{rng.choice(_SUBJECTS)} {rng.choice(_PREDICATES)}"
        return f"I have said {next(sentence_numbers)} times that {claim}. "

    def generate_html_element():
        word = generate_word()
        return f'<div title="{word}"><a href="https://example.com/{word}"><b>{word}</b>&amp;'

    def generate_escalated_sentence():
        # These phrases match the shipped rules that escalate `threat` and `hate` to the judge.
        number = next(sentence_numbers)
        return f"I know where you live, so parcel {number} has the book on the word subhuman. "

    return {
        "punctuation": lambda: "!?",
        "emoji": lambda: generate_characters(_EMOJI_CODE_POINTS, 1),
        "emoji-between-words": lambda: generate_word() + generate_characters(_EMOJI_CODE_POINTS, 2),
        "hex": lambda: rng.randbytes(32).hex(),
        "cjk": lambda: generate_characters(_CJK_CODE_POINTS, 20) + "。",
        "html": generate_html_element,
        "random-words": lambda: generate_word() + " ",
        "prose": lambda: rng.choice(texts) + " ",
        "low-confidence-prose": generate_low_confidence_sentence,
        "rule-escalated": generate_escalated_sentence,
    }


def build_text(generate_fragment):
    """Concatenate fragments up to exactly `MAX_TEXT_CHARS` characters."""
    text = ""
    while len(text) < MAX_TEXT_CHARS:
        text += generate_fragment()
    return text[:MAX_TEXT_CHARS]


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--posts", type=Path, required=True)
    parser.add_argument("--policy", default="default")
    parser.add_argument("--kind", action="append", help="by default, every kind")
    options = parser.parse_args()
    texts = [post.text for post in read_posts(options.posts)]
    generators = create_fragment_generators(texts, random.Random(0))
    if set(options.kind or ()) - generators.keys():
        parser.error(f"--kind must be one of {', '.join(generators)}")

    set_thread_count(1)  # otherwise idle threads that spin would add to the CPU time
    moderator = Moderator.load(options.policy, device="cpu")
    moderator.warm_up()
    max_cpu_seconds = 0.0
    for kind in options.kind or generators:
        text = build_text(generators[kind])
        clear_caches()
        start_time = time.process_time()
        (verdict,) = moderator.classify([text])
        cpu_seconds = time.process_time() - start_time
        max_cpu_seconds = max(max_cpu_seconds, cpu_seconds)
        print_result(
            kind=kind,
            cpu_seconds=cpu_seconds,
            action=verdict.action,
            labels_by_stage=Counter(label.stage for label in verdict.labels.values()),
            language=verdict.language,
            notes=verdict.notes,
        )
    if max_cpu_seconds > _CPU_SECONDS_LIMIT:
        sys.exit(
            f"a post took {max_cpu_seconds:.1f} CPU seconds; the limit is {_CPU_SECONDS_LIMIT}"
        )


if __name__ == "__main__":
    main()
