import pytest

from modsieve.cli.commands.serve import build_server_config
from modsieve.errors import SettingsError
from modsieve.stream.settings import load_settings


def test_default_host_is_loopback():
    assert build_server_config(load_settings(http_port=0)).http_host == "127.0.0.1"


def test_host_variable_is_used(monkeypatch):
    monkeypatch.setenv("MODSIEVE_HTTP_HOST", "0.0.0.0")
    assert build_server_config(load_settings(http_port=0)).http_host == "0.0.0.0"


def test_api_key_is_stripped_and_hidden():
    config = build_server_config(load_settings(http_port=0, api_key="s3cret\n"))
    assert config.api_key == "s3cret"
    assert "s3cret" not in repr(config)


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ({}, "HTTP_PORT"),
        ({"http_port": 0, "http_host": ""}, "HTTP_HOST"),
        ({"http_port": 0, "api_key": " "}, "API_KEY"),
    ],
)
def test_invalid_setting_is_rejected(values, name):
    with pytest.raises(SettingsError, match=name):
        build_server_config(load_settings(**values))
