import random

from modsieve.text.windows import MAX_WINDOW_BYTES, split_windows


def get_window_texts(text):
    return [text[start:end] for start, end in split_windows(text)]


def generate_texts():
    rng = random.Random(0)
    fragments = ["word ", "end. ", "x" * 150, "長" * 70, "why? ", "𝄞" * 40, "a\nb"]
    return ["".join(rng.choices(fragments, k=rng.randint(0, 60))).strip() for _ in range(100)]


def test_windows_cover_the_text():
    for text in generate_texts():
        covered = {index for span in split_windows(text) for index in range(*span)}
        assert covered >= {index for index, letter in enumerate(text) if not letter.isspace()}


def test_windows_fit_the_byte_limit():
    for text in generate_texts():
        assert max(len(window.encode()) for window in get_window_texts(text)) <= MAX_WINDOW_BYTES


def test_scored_segment_gets_a_window():
    assert get_window_texts("first\nsecond") == ["first", "second"]


def test_unscored_segment_gets_no_window():
    assert get_window_texts("first\t12345\nsecond") == ["first", "second"]


def test_placeholders_get_no_window_beside_words():
    assert get_window_texts("@user link\nsecond") == ["second"]


def test_text_without_scored_segment_gets_an_empty_window():
    assert split_windows("\t12345") == [(0, 0)]


def test_many_short_segments_share_windows():
    assert len(split_windows("word\n" * 1000)) < 100
