import time

import pytest

from modsieve.text.language import detect_other_language
from modsieve.text.normalizer import OffsetMap, normalize_text
from modsieve.text.windows import split_windows

MAX_CHARS = 100_000
MAX_CPU_SECONDS = 8  # several times the linear cost, and far below a quadratic one
MAX_EXPANSION = 6


@pytest.mark.parametrize(
    "unit",
    [
        *["!?", "a!", "a ", "ab", "1 ", "⑽", "👳🔪🧕💣", "🇮 ", "ɐ ", "a\u2800", "\u202ea", "@a"],
        *[
            "<a ",
            '<a b="',
            "<!--",
            "<a b=c>",
            "<@12345|",
            "[b=",
            "[a](",
            "*a ",
            "&c",
            "que der the ",
        ],
    ],
    ids=ascii,
)
def test_repeated_input_has_bounded_cost(unit):
    text = (unit * MAX_CHARS)[: MAX_CHARS - 1] + "x"
    start_time = time.process_time()
    normalized = normalize_text(text)
    split_windows(normalized)
    detect_other_language(text, normalized)
    OffsetMap(text).to_original(0, 1)
    assert time.process_time() - start_time < MAX_CPU_SECONDS
    assert len(normalized) <= MAX_EXPANSION * len(text)
