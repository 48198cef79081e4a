import pytest

from modsieve.text.language import detect_other_language
from modsieve.text.normalizer import normalize_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Wir treffen uns morgen früh am Bahnhof und fahren dann zusammen weiter", "de"),
        ("Nos vemos mañana en la estación, no llegues tarde por favor", "es"),
        ("Je ne sais pas", "fr"),
        ("Сегодня очень хорошая погода для прогулки", "ru"),
        ("今日はとても良い天気ですね", "ja"),
        ("מזג האוויר יפה מאוד היום", "he"),
        ("lmaooo bruh ngl thats sus af fr fr", None),
        ("Messi, Neymar, Suarez, Iniesta", None),
        ("ok", None),
        ("", None),
    ],
)
def test_detect_names_only_clearly_foreign_text(text, expected):
    assert detect_other_language(text, normalize_text(text)) == expected
