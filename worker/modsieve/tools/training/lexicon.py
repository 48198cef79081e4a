"""Derives the word lists of the normalizer from posts.

python -m modsieve.tools.training.lexicon english DATA DICTIONARY > lexicon.txt
python -m modsieve.tools.training.lexicon foreign CORPUS... > foreign_words.txt
"""

import argparse
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from anyascii import anyascii

from modsieve.reading import read_posts
from modsieve.text.lexicon import load_lexicon
from modsieve.tools.training.corpus import find_split_files

_WORD = re.compile(r"(?<![\w@#/.*&\\])[a-z]{1,16}(?![\w*])")
_LETTERS = re.compile(r"[A-Za-z]{2,}")
_TRIPLED_LETTER = re.compile(r"(.)\1\1")
_MIN_POSTS = 8
_MIN_OFFENSIVE_WORD_POSTS = 15
_MIN_OFFENSIVE_FRACTION = 0.86
_WORDS_PER_LANGUAGE = 1000
_MIN_RANK_RATIO = 25
_MIN_ENGLISH_RANK = 2500


def build_lexicon(posts: Iterable[tuple[str, bool]], dictionary: Iterable[str]) -> list[str]:
    """Return the lines of `text/lexicon.txt`: words by frequency, with `!` if offensive.

    Args:
        posts: Pairs of a text and whether it is offensive.
        dictionary: Names and rare words, which must not be taken for obfuscated spellings.
    """
    post_counts: Counter[str] = Counter()
    offensive_counts: Counter[str] = Counter()
    for text, is_offensive in posts:
        post_words = set(_WORD.findall(text.lower()))
        post_counts.update(post_words)
        if is_offensive:
            offensive_counts.update(post_words)
    words = {word for word in map(str.lower, dictionary) if _WORD.fullmatch(word)}
    words |= {word for word, count in post_counts.items() if count >= _MIN_POSTS}

    lines = []
    for word in sorted(words, key=lambda word: (-post_counts[word], word)):
        if _TRIPLED_LETTER.search(word):
            continue
        is_frequent = post_counts[word] >= _MIN_OFFENSIVE_WORD_POSTS and len(word) >= 3
        if is_frequent and offensive_counts[word] >= _MIN_OFFENSIVE_FRACTION * post_counts[word]:
            lines.append(word + "!")
        else:
            lines.append(word)
    return lines


def build_foreign_words(
    corpora: Iterable[Iterable[str]], english_ranks: Mapping[str, int]
) -> list[str]:
    """Return the lines of `text/foreign_words.txt`: frequent words of other languages, as ASCII.

    A word that is also plausible in English is marked `?`.

    Args:
        corpora: The texts of each language.
        english_ranks: The frequency rank of each English word.
    """
    best_ranks: dict[str, int] = {}
    for texts in corpora:
        counts = Counter(
            word for text in texts for word in _LETTERS.findall(anyascii(text).lower())
        )
        for rank, (word, _) in enumerate(counts.most_common(_WORDS_PER_LANGUAGE)):
            best_ranks[word] = min(rank, best_ranks.get(word, rank))

    lines = []
    for word, rank in sorted(best_ranks.items()):
        english_rank = english_ranks.get(word)
        if english_rank is None or english_rank >= max(_MIN_ENGLISH_RANK, _MIN_RANK_RATIO * rank):
            lines.append(word)
        elif rank < english_rank or rank < _WORDS_PER_LANGUAGE // 5:
            lines.append(word + "?")
    return lines


def main() -> None:
    """Print the word list that the command line names."""
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("word_list", choices=("english", "foreign"))
    parser.add_argument("paths", type=Path, nargs="+")
    options = parser.parse_args()
    if options.word_list == "english":
        data_directory, dictionary_path = options.paths
        posts = (
            (post.text, bool(post.labels.get("offensive")))
            for path in find_split_files(data_directory, "train").values()
            for post in read_posts(path)
        )
        lines = build_lexicon(posts, dictionary_path.read_text("utf-8").split())
    else:
        corpora = ([post.text for post in read_posts(path)] for path in options.paths)
        lines = build_foreign_words(corpora, load_lexicon().rank)
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
