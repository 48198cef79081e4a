import pytest

from modsieve.errors import PolicyError
from modsieve.policy import SHIPPED_DIRECTORY, list_shipped_policies, load_policy


def write_policy(directory, text, base="fast"):
    path = directory / "custom.toml"
    path.write_text(f'extend = "{base}"\n{text}\n')
    return path


def test_shipped_files_are_referenced_and_small():
    assert list_shipped_policies() == ["default", "fast", "thorough"]
    paths = {path for name in list_shipped_policies() for path in load_policy(name).iter_files()}
    assert paths == set((SHIPPED_DIRECTORY / "files").iterdir())
    assert sum(path.stat().st_size for path in paths) < 40e6


def test_version_depends_on_settings_and_files(tmp_path):
    (tmp_path / "rules.toml").write_text("format = 1\n")
    path = write_policy(tmp_path, 'rules = ["rules.toml"]')
    policy = load_policy(path)
    versions = {policy.id, policy.with_overrides(audit_rate=0.01).id}
    (tmp_path / "rules.toml").write_text("format = 1\n# changed\n")
    assert len(versions | {load_policy(path).id}) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[labels.hate]\nthreshhold = 0.4", "labels.hate.threshhold: no such setting"),
        ("[labels.hate]\nthreshold = 40", "labels.hate.threshold"),
        ('[labels.hate]\nimplies = ["rude"]', "names no other label"),
        ('rules = ["gone.toml"]', "gone.toml"),
        ("format = 2", "format"),
        ("[labels", "line 2"),
        ("[communities.kids.labels.rude]", "does not have"),
    ],
)
def test_invalid_policy_names_cause(tmp_path, text, message):
    with pytest.raises(PolicyError, match=message):
        load_policy(write_policy(tmp_path, text))


def test_policy_cannot_extend_itself(tmp_path):
    with pytest.raises(PolicyError, match="leads back"):
        load_policy(write_policy(tmp_path, "", "custom.toml"))


def test_overridden_hypothesis_drops_tuned_weights(tmp_path):
    policy = load_policy(write_policy(tmp_path, '[labels.hate]\nhypothesis = "x"', "default"))
    assert policy.labels["hate"].tuned is None
    assert policy.labels["abuse"].tuned
