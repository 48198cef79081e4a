import json
import shutil

import pytest

from modsieve.errors import ModelError
from modsieve.policy import load_policy
from modsieve.rules.amr.parser import AmrParser
from modsieve.tools.fetch import fetch_policy_models
from tests.support.toy_parser import train_toy_parser


@pytest.fixture
def policy(tmp_path):
    """A policy whose AMR model takes its tokenizer from elsewhere, as amrlib's releases do."""
    train_toy_parser(tmp_path / "base-model", {"kill them": "(k / kill-01)"}, "unparsable")
    ignore = shutil.ignore_patterns("*token*")
    shutil.copytree(tmp_path / "base-model", tmp_path / "parser", ignore=ignore)
    (tmp_path / "policy.toml").write_text('extend = "fast"\n[amr]\nmodel = "parser"\n')
    return load_policy(tmp_path / "policy.toml")


def test_fetch_makes_the_amr_parser_self_contained(policy, invoke_cli, tmp_path):
    result = invoke_cli("policy", "fetch", tmp_path / "policy.toml", "--device", "cpu")
    assert str(tmp_path / "parser") in result.stdout
    shutil.rmtree(tmp_path / "base-model")
    graphs = AmrParser(policy.amr, "cpu").parse_sentences(["kill them"])
    assert "kill-01" in graphs["kill them"]


def test_fetch_names_a_tokenizer_that_cannot_be_loaded(policy, tmp_path):
    (tmp_path / "empty").mkdir()
    metadata = {"kwargs": {"tok_name_or_path": str(tmp_path / "empty")}}
    (tmp_path / "parser/amrlib_meta.json").write_text(json.dumps(metadata))
    with pytest.raises(ModelError, match=r"cannot fetch the tokenizer \S+empty"):
        list(fetch_policy_models(policy, "cpu", "auto"))


def test_fetch_rejects_a_missing_amr_model():
    policy = load_policy("fast").with_overrides(amr={"model": "/nonexistent/parser"})
    with pytest.raises(ModelError, match="is not an amrlib BART or T5 parser"):
        list(fetch_policy_models(policy, "cpu", "auto"))
