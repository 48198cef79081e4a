"""An invalid setting fails immediately, with its name and the fix."""

import re

import pytest

from modsieve.errors import SettingsError
from modsieve.stream.metrics import WorkerMetrics
from modsieve.stream.settings import Settings, find_unknown_variables, load_settings
from tests.support.paths import ROOT

OAUTH_VALUES = {
    "security_protocol": "SASL_SSL",
    "sasl_mechanism": "OAUTHBEARER",
    "oauth_token": "token",
}


def read_docs():
    return "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))


def test_flag_overrides_environment(monkeypatch):
    monkeypatch.setenv("MODSIEVE_GROUP_ID", "from-environment")
    assert load_settings(["--group-id", "from-flag"]).group_id == "from-flag"


def test_empty_variable_is_unset(monkeypatch):
    monkeypatch.setenv("MODSIEVE_THREADS", "")
    assert load_settings().threads is None


def test_list_variable_splits_on_commas(monkeypatch):
    monkeypatch.setenv("MODSIEVE_INPUT_TOPIC", "a, b")
    assert load_settings().input_topic == ("a", "b")


def test_repeated_list_flags_append():
    settings = load_settings(["--text-field=title", "--text-field", "body,alt"])
    assert settings.text_field == ("title", "body", "alt")


def test_bootstrap_servers_accept_listener_prefix_and_ipv6():
    settings = load_settings(["--bootstrap-servers", "SASL_SSL://one:9092,[::1]:9093"])
    assert settings.bootstrap_servers == ("one:9092", "[::1]:9093")


def test_meta_field_is_a_list():
    assert load_settings(["--meta-field", "a,b.c"]).meta_field == ("a", "b.c")


def test_meta_field_serializes_as_in_replay_checkpoints():
    assert load_settings().model_dump(include={"meta_field"}) == {"meta_field": "meta"}


def test_oauth_extensions_are_accepted():
    flags = ["--oauth-extensions", "logicalCluster=lkc-1,identityPoolId=pool-2"]
    settings = load_settings(flags, **OAUTH_VALUES)
    assert settings.oauth_extensions == ("logicalCluster=lkc-1", "identityPoolId=pool-2")


@pytest.mark.parametrize("extensions", ["key", "key=", "a_b=c", "auth=x", "a=\x01", "a=1,a=2"])
def test_invalid_oauth_extensions_are_rejected(extensions):
    with pytest.raises(SettingsError, match="MODSIEVE_OAUTH_EXTENSIONS"):
        load_settings(oauth_extensions=extensions, **OAUTH_VALUES)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--batch-posts 0", r"MODSIEVE_BATCH_POSTS \(--batch-posts\).*greater than"),
        ("--processes 0", r"MODSIEVE_PROCESSES.*greater than"),
        ("--http-port web", "MODSIEVE_HTTP_PORT.*integer"),
        ("--bootstrap-servers one:99999", "host:port"),
        ("--input-topic a/b", "only letters"),
        ("--input-topic verdicts", "its own output"),
        ("--review-topic verdicts", "three different topics"),
        ("--security-protocol TLS", "'SASL_SSL'"),
        ("--security-protocol sasl_ssl", "MODSIEVE_SASL_USERNAME"),
        ("--security-protocol SSL --ssl-ca-file /no/such.pem", "/no/such.pem"),
        ("--oauth-extensions a=b", "set but unused"),
        ("--security-protocol sasl_ssl --oauth-extensions a=b", "MECHANISM=OAUTHBEARER"),
        ("--value-format text --filter a=b", "takes no decoder or filter"),
        ("--grup-id a", "--grup-id is not a flag"),
    ],
)
def test_invalid_setting_error_names_field(flags, message):
    with pytest.raises(SettingsError, match=message):
        load_settings(flags.split())


@pytest.mark.parametrize(
    ("flags", "values"),
    [
        (["--sasl-password=hunter2"], {}),
        (["--api-key", "hunter2"], {}),
        ([], {"sasl_password": "hunter2"}),
    ],
)
def test_error_omits_secret(flags, values):
    with pytest.raises(SettingsError) as error:
        load_settings(flags, **values)
    assert "hunter2" not in str(error.value)


def test_api_key_is_read_from_environment(monkeypatch):
    assert load_settings().read_secret("api_key") is None
    monkeypatch.setenv("MODSIEVE_API_KEY", "hunter2")
    assert load_settings().read_secret("api_key") == "hunter2"


def test_misspelled_variable_is_reported(monkeypatch):
    monkeypatch.setenv("MODSIEVE_GROUPID", "a")
    monkeypatch.setenv("MODSIEVE_GROUP_ID", "a")
    assert "MODSIEVE_GROUPID" in find_unknown_variables()
    assert "MODSIEVE_GROUP_ID" not in find_unknown_variables()


def test_docs_cover_every_setting():
    docs = read_docs()
    assert [name for name in Settings.model_fields if f"`{name.upper()}`" not in docs] == []


def test_docs_cover_every_metric():
    docs = read_docs()
    names = [family.name for family in WorkerMetrics().registry.collect()]
    assert [name for name in names if name.startswith("modsieve") and name not in docs] == []


def test_docs_cover_every_worker_error_code():
    operations_page = (ROOT / "docs" / "operations.md").read_text()
    paths = (ROOT / "worker" / "modsieve" / "stream").glob("*.py")
    tool_prefixes = ("replay", "redrive", "ranges")
    source = "".join(path.read_text() for path in paths if not path.name.startswith(tool_prefixes))
    codes = set(re.findall(r'WorkerError\(\s*"(\w+)"', source))
    assert len(codes) > 10
    assert [code for code in codes if f"`{code}`" not in operations_page] == []
