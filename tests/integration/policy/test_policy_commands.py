import json
import shutil

import pytest

from modsieve import Moderator
from modsieve.errors import PolicyError
from modsieve.policy import load_policy


def write_file(directory, text, name="mine.toml"):
    (directory / name).write_text(text, "utf-8")
    return directory / name


def test_extended_policy_changes_action(tmp_path):
    path = write_file(tmp_path, '\ufeffextend = "fast"\n[labels.profane]\naction = "review"\n')
    (verdict,) = Moderator.load(path).classify(["fucking lovely weather"])
    assert (verdict.action, verdict.policy.name) == ("review", "mine")


def test_initialized_directory_is_relocatable(invoke_cli, fast_moderator, tmp_path):
    assert invoke_cli("policy", "init", tmp_path / "a", "--from", "fast").exit_code == 0
    version = load_policy(tmp_path / "a").id
    moved = load_policy(shutil.move(tmp_path / "a", tmp_path / "b"))
    assert moved.id == version
    assert all(path.is_relative_to(tmp_path / "b") for path in moved.iter_files())
    texts = ["you stupid idiot"]
    assert (
        Moderator.load(moved).classify(texts)[0].labels == fast_moderator.classify(texts)[0].labels
    )
    with pytest.raises(PolicyError, match="already contains"):
        invoke_cli("policy", "init", tmp_path / "b")


def test_prototypes_for_other_checkpoint_are_refused():
    with pytest.raises(PolicyError, match="made for the checkpoint"):
        Moderator.load(load_policy("fast").with_overrides(screen={"weights": None}))


def test_show_and_check_print_version(invoke_cli):
    shown = json.loads(invoke_cli("policy", "show", "fast").stdout)
    assert shown["version"] == load_policy("fast").id.version
    assert shown["version"] in invoke_cli("policy", "check", "--policy", "fast").stdout


def test_fetch_converts_for_absent_gpu(invoke_cli):
    assert "fp16" in invoke_cli("policy", "fetch", "fast", "--device", "cuda").stdout


def test_check_fails_on_unmatched_rule_example(invoke_cli, tmp_path):
    rule = '[[rules]]\nname = "x"\nlabel = "abuse"\nwords = ["pillock"]\nmatches = ["a wally"]\n'
    write_file(tmp_path, f"format = 1\n{rule}", "rules.toml")
    with pytest.raises(PolicyError, match="own examples"):
        invoke_cli(
            "policy", "check", write_file(tmp_path, 'extend = "fast"\nrules = ["rules.toml"]')
        )
