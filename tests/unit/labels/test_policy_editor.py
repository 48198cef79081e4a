import pytest

from modsieve.errors import PolicyError
from modsieve.policy import Calibration, Label, load_policy
from modsieve.policy.defaults import DEFAULT_JUDGE_MODEL, DEFAULT_SCREEN_MODEL
from modsieve.tools.custom_labels.policy_editor import check_label_replaceable, write_label

COMMENTED_POLICY = """\
# Our forum's policy.
extend = "default"  # follows upgrades

[labels.hate]
action = "block"  # agreed in March

# Stricter for children.
[communities.kids.labels.profane]
action = "review"
"""
TABLE_STYLES = {
    "header": '[labels.hate]\naction = "block"\n',
    "dotted": 'labels.hate.action = "block"\naudit_rate = 0.1\n',
    "dotted_in_header": '[labels]\nhate.action = "block"\nabuse.severity = 0.1\n',
    "inline": 'labels = { hate = { action = "block" } }\n',
    "inline_in_header": '[labels]\nhate = { action = "block" }\n',
    "out_of_order": "[labels.hate]\n[communities.a]\n[labels.abuse]\nseverity = 0.1\n",
    "dotted_subtable": "[labels.abuse]\ncalibration.window_penalty = 0.2\nseverity = 0.1\n",
    "no_labels": "audit_rate = 0.1",
}


@pytest.fixture
def label(tmp_path):
    prototypes_path = tmp_path / "prototypes.safetensors"
    prototypes_path.write_bytes(b"prototypes")
    return Label(
        meaning="is spam",
        hypothesis="This text is spam.",
        prototypes=prototypes_path,
        screen=DEFAULT_SCREEN_MODEL,
        calibration=Calibration(screen=[(1.0, 0.5)], exits=[(0.1, 1.0)]),
    )


@pytest.fixture
def write_policy(tmp_path):
    def write_text(text):
        path = tmp_path / "forum.toml"
        path.write_bytes(text.encode())
        return path

    return write_text


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_new_label_is_appended_to_unchanged_text(write_policy, label, newline):
    original_text = COMMENTED_POLICY.replace("\n", newline)
    path = write_policy(original_text)
    changes = write_label(path, load_policy(path), "spam", label)
    text = path.read_bytes().decode()
    assert text.startswith(f"{original_text}{newline}[labels.spam]{newline}")
    assert 'prototypes = "prototypes.safetensors"' in text
    assert changes == ["added [labels.spam]"]


@pytest.mark.parametrize("style", TABLE_STYLES)
@pytest.mark.parametrize("name", ["spam", "abuse"])
def test_only_target_label_changes(write_policy, label, style, name):
    path = write_policy(f'extend = "default"\n{TABLE_STYLES[style]}')
    policy = load_policy(path)
    write_label(path, policy, name, label)
    expected_policy = policy.model_copy(update={"labels": {**policy.labels, name: label}})
    assert load_policy(path).model_dump() == expected_policy.model_dump()


def test_replacement_removes_stale_keys_but_not_comments(write_policy, label):
    path = write_policy(COMMENTED_POLICY)
    write_label(path, load_policy(path), "spam", label)
    commented_line = 'action = "review"  # for now\nseverity'
    path.write_text(path.read_text().replace('action = "review"\nseverity', commented_line))
    replacement = Label(meaning="is an advert", hypothesis="This text is an advert.")
    write_label(path, load_policy(path), "spam", replacement)
    assert load_policy(path).labels["spam"] == replacement
    assert path.read_text().startswith(COMMENTED_POLICY)
    assert commented_line in path.read_text()


def test_replacement_keeps_comments_in_subtable(write_policy, label):
    path = write_policy(
        'extend = "default"\n[labels.abuse.calibration]\nwindow_penalty = 0.2\n# Measured in May.\n'
    )
    write_label(path, load_policy(path), "abuse", label)
    assert load_policy(path).labels["abuse"] == label
    assert "# Measured in May." in path.read_text()


def test_new_judge_is_disabled_for_other_labels(write_policy, label):
    path = write_policy('extend = "fast"\n[labels.hate]\nhypothesis = "This is hateful."\n')
    changes = write_label(path, load_policy(path), "spam", label, DEFAULT_JUDGE_MODEL)
    policy = load_policy(path)
    assert [name for name in policy.labels if policy.is_judged(name)] == ["spam"]
    assert changes[1:] == ["added [judge]", "set judge = false in [labels.hate]"]


def test_inherited_block_threshold_is_refused_before_training(write_policy):
    path = write_policy(COMMENTED_POLICY)
    with pytest.raises(PolicyError, match="inherits block_threshold"):
        check_label_replaceable(path, load_policy(path), "hate")


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("hate", {}, "inherits block_threshold"),
        ("abuse", {"prototypes": None, "calibration": Calibration()}, "would be invalid"),
    ],
)
def test_inheritance_conflict_changes_nothing(write_policy, label, name, overrides, message):
    path = write_policy(COMMENTED_POLICY)
    with pytest.raises(PolicyError, match=message):
        write_label(path, load_policy(path), name, label.model_copy(update=overrides))
    assert path.read_text() == COMMENTED_POLICY
    assert set(path.parent.iterdir()) == {path, label.prototypes}


def test_concurrent_edit_is_not_overwritten(write_policy, label):
    policy = load_policy(write_policy(COMMENTED_POLICY))
    edited_text = COMMENTED_POLICY.replace('"block"', '"allow"')
    path = write_policy(edited_text)
    with pytest.raises(PolicyError, match="modified during training"):
        write_label(path, policy, "spam", label)
    assert path.read_text() == edited_text
