"""Every name that release 0.1.0 documented still exists."""

import json
import pkgutil

import pytest

from tests.support.interface import describe_interface
from tests.support.paths import RELEASE_FIXTURES

SNAPSHOT = json.loads((RELEASE_FIXTURES / "interface.json").read_text())
DOCUMENTED_IMPORTS = [
    "modsieve:LabelVerdict",
    "modsieve:Moderator.classify",
    "modsieve:Moderator.load",
    "modsieve:Moderator.stream",
    "modsieve:ModsieveError",
    "modsieve:Post",
    "modsieve:Verdict",
    "modsieve.decisions:Decision.on",
    "modsieve.reading:Layout",
    "modsieve.reading:read_posts",
    "modsieve.stream.ranges:Bounds",
    "modsieve.stream.ranges:read_topic",
    "modsieve.stream.settings:load_settings",
]


@pytest.fixture(scope="module")
def interface():
    return describe_interface()


@pytest.mark.parametrize("section", SNAPSHOT)
def test_released_names_exist(interface, section):
    assert set(SNAPSHOT[section]) - set(interface[section]) == set()


@pytest.mark.parametrize("name", DOCUMENTED_IMPORTS)
def test_documented_import_resolves(name):
    assert callable(pkgutil.resolve_name(name))
