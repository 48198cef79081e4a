import json

import pytest

from modsieve.errors import PolicyError
from modsieve.policy import load_policy
from modsieve.posts import Post
from modsieve.rules.loader import read_rule_files, read_rules
from modsieve.rules.rule_engine import RuleEngine, load_policy_rules
from tests.support.rule_helpers import write_rule_policy, write_text

VALID_RULE = '# a comment\n[[rules]]\nname = "ok"\nlabel = "threat"\nwords = "fine"\n\n'


def load_engine(policy_path):
    return RuleEngine(load_policy_rules(load_policy(policy_path)))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ('word = "x"', "word: no such setting"),
        ('words = "x"\nlocation = "y"', "location: no such setting"),
        ('graph = "path((a / b))"', "requires two patterns"),
        ("words = 3", "string or a list of strings"),
        ('words = "x"\ngraph = "(a / b)"', "either `words` or `graph`"),
        ('words = "x"\nscore = 90', "score"),
        ('words = "x"\neffect = "mask"', "takes no `label`"),
        ('words = ""', "empty"),
        ('words = "a | b"', "each side of `|`"),
        ('words = "kill * them"', "`*` between words"),
        ('words = "(k / kill)"', "is a graph pattern"),
        ('words = "@someone"', "every mention"),
        (f'words = "{"a|b|c|d " * 20}"', "more than 5,000 phrases"),
        ('graph = "(k / kill"', "a parenthesis is not closed"),
        ('graph = "(k / kill) (a / b)"', "several graphs"),
        ('graph = "(k / [a)"', "not a valid regex"),
        ('graph = "(k / a :ARG0-of|ARG1 (b / c))"', "without `-of`"),
        ('graph = "(k / a)"\nunless_quoted = true', "only for a rule with `words`"),
    ],
)
def test_invalid_rule_error_has_location(tmp_path, fields, cause):
    policy = write_rule_policy(
        tmp_path, f'{VALID_RULE}[[rules]]\nname = "bad"\nlabel = "threat"\n{fields}\n'
    )
    with pytest.raises(PolicyError, match=r"rules\.toml, line 7: rule 'bad'") as error:
        load_engine(policy)
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("r.toml", "format = 2", "format 2"),
        ("r.toml", "[[rule]]", "start each rule with"),
        ("r.toml", "\n[[rules]\n", "line 2"),
        ("r.toml", VALID_RULE * 2, "the name is already used"),
        ("r.toml", VALID_RULE.replace("threat", "thraet"), "no label 'thraet'"),
        ("r.json", "[]", "maps each label"),
        ("r.json", '{"HOF": [["(a / b)", [], "HOF"]]}', "HOF item 1"),
        ("r.tsv", "threat\t(a / b)\nthreat (a / c)", "line 2"),
    ],
)
def test_invalid_file_error_has_cause(tmp_path, name, content, cause):
    with pytest.raises(PolicyError, match=cause):
        load_engine(write_rule_policy(tmp_path, content, file_name=name))


def test_duplicate_names_across_files_lose_no_rule(tmp_path):
    first_content = VALID_RULE + VALID_RULE.replace('"ok"', '"2/ok"')
    paths = [
        write_text(tmp_path / "first.toml", first_content),
        write_text(tmp_path / "second.toml", VALID_RULE),
    ]
    assert [rule.name for rule in read_rule_files(paths)] == ["ok", "2/ok", "2/2/ok"]


def test_check_examples_reports_failures(tmp_path):
    rules = """
        [[rules]]
        name = "w"
        label = "threat"
        words = "kill"
        matches = ["kill", "slay"]
        misses = ["skill", "kill time"]
        [[rules]]
        name = "g"
        label = "threat"
        graph = "(s / stab)"
        matches = [{ amr = "(s / stab-01)" }]
        misses = ["no graph here"]
    """
    failures = load_engine(write_rule_policy(tmp_path, rules)).check_examples()
    assert [failure.split(": rule ")[1] for failure in failures] == [
        "'w' should match 'slay'",
        "'w' should not match 'kill time'",
        "'g' could not be evaluated on 'no graph here': there is no graph and no parser",
    ]


def has_match(path, amr, dialect=None):
    return bool(RuleEngine(read_rules(path, dialect)).match_posts([Post("", amr=amr)])[0].matches)


@pytest.mark.parametrize(
    ("pattern", "amr", "expected_2021", "expected_current"),
    [
        ("(u_1 / piss)", "(p / piss-01)", True, True),
        ("(u_1 / piss)", "(p / pissing)", False, False),
        ("(u_1 / piss)", "(p / piss-off-02)", False, True),
        ("(u_1 / pissHYPHENoff)", "(p / piss-off-02)", True, False),
        ("(u_1 / pissHYPHENoff)", "(p / piss-off)", True, False),
        ("(u_1 / QUOTEDickQUOTE)", '(n / name :op1 "Dick")', True, False),
        ("(u_1 / dick)", '(n / name :op1 "Dick")', False, True),
        (
            "(u_1 / act :prepagainst (u_2 / .*))",
            "(a / act-02 :prep-against (c / land))",
            True,
            False,
        ),
        ("(u_1 / go :polarity (u_2 / None))", "(g / go-02 :polarity -)", True, False),
        ("(u_1 / go :polarity (u_2 / -))", "(g / go-02 :polarity -)", False, True),
        ("(u_1 / go :ARG1 (u_2 / i))", "(g / go-02 :ARG10 (i / i))", False, False),
    ],
)
def test_potato_dialects_preprocess_labels(tmp_path, pattern, amr, expected_2021, expected_current):
    path = write_text(tmp_path / "rules.json", json.dumps({"HOF": [[[pattern], [], "HOF"]]}))
    assert has_match(path, amr, "potato-2021") == expected_2021
    assert has_match(path, amr, "potato") == expected_current
    assert has_match(path, amr) == (expected_2021 or expected_current)


def test_potato_tsv_accepts_spreadsheet_export(tmp_path):
    rows = ["My rules", "label\tpositives\tnegatives", "\t\t", "HOF\t(u / a);(u / b)\t(u / c)", ""]
    path = write_text(tmp_path / "RULES.TSV", "\ufeff" + "\r\n".join(rows))
    assert has_match(path, "(x / a :mod (y / b))")
    assert not has_match(path, "(x / a)")
    assert not has_match(path, "(x / a :mod (y / b) :mod (z / c))")


def test_policy_maps_potato_labels(tmp_path):
    label = '[labels.offensive]\nmeaning = "offends"'
    engine = load_engine(write_rule_policy(tmp_path, "HOF\t(u / clown)", label, "r.tsv"))
    assert engine.match_posts([Post("clown", amr="(c / clown)")])[0].matches[0].label == "offensive"
