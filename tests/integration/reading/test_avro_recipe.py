"""Runs the Avro decoder of docs/kafka-input.md against a mock Schema Registry on loopback."""

import io
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import fastavro
import pytest

from modsieve.errors import PostError, WorkerError
from modsieve.stream.deserializer import RecordDeserializer
from modsieve.stream.settings import load_settings
from tests.support.reading import build_record, get_recipe

GUID = uuid.UUID(int=2)
ID_FIELD = {"name": "id", "type": "long"}
TEXT_FIELD = {"name": "text", "type": "string"}
OLD_SCHEMA = {"type": "record", "name": "Post", "fields": [ID_FIELD, TEXT_FIELD]}
NEW_SCHEMA = OLD_SCHEMA | {"fields": [ID_FIELD, {"name": "author", "type": "string"}, TEXT_FIELD]}
OLD_RESPONSE = {"schema": json.dumps(OLD_SCHEMA), "guid": str(uuid.UUID(int=1))}
NEW_RESPONSE = {"schema": json.dumps(NEW_SCHEMA), "guid": str(GUID)}
RESPONSES = {
    "/schemas/ids/1": OLD_RESPONSE,
    "/schemas/ids/2": NEW_RESPONSE,
    f"/schemas/guids/{GUID}": NEW_RESPONSE,
}
FRAMINGS = [
    (b"\0\0\0\0\1", OLD_SCHEMA),
    (b"\0\0\0\0\2", NEW_SCHEMA),
    (b"\1" + GUID.bytes, NEW_SCHEMA),
]


class RegistryHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        if self.server.failure == "disconnect":
            return
        body = RESPONSES.get(urlsplit(self.path).path)
        status = self.server.failure or (200 if body else 404)
        if status != 200:
            body = {"error_code": status, "message": "failed"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def registry():
    with HTTPServer(("127.0.0.1", 0), RegistryHandler) as server:
        server.failure = None
        server.request_count = 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def deserializer(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("SCHEMA_REGISTRY_URL", f"http://127.0.0.1:{registry.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "avro_posts.py").write_text(get_recipe("Avro"))
    return RecordDeserializer(load_settings(["--decoder", "avro_posts.py:decode"]))


def encode_record(prefix, schema):
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, schema, {"id": 5, "author": "ann", "text": "héllo"})
    return build_record(prefix + buffer.getvalue())


def test_writer_schema_is_used(deserializer):
    posts = [deserializer.to_post(encode_record(*framing)) for framing in reversed(FRAMINGS)]
    assert [(post.id, post.text) for post in posts] == [("5", "héllo")] * len(FRAMINGS)


@pytest.mark.parametrize("framing", FRAMINGS)
def test_schema_is_cached(deserializer, registry, framing):
    for _ in range(3):
        deserializer.to_post(encode_record(*framing))
    assert registry.request_count == 1


@pytest.mark.parametrize("value", [b"\0\0\0\0\1\x0a\x7e", b"\0\0\0\0\x09\x0a\x00", b"not avro"])
def test_invalid_record_is_a_dead_letter(deserializer, value):
    with pytest.raises(PostError) as error:
        deserializer.to_post(build_record(value))
    assert error.value.code == "decoder_failed"


@pytest.mark.parametrize("failure", [401, 503, "disconnect"])
def test_registry_failure_stops_worker(deserializer, registry, monkeypatch, failure):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the client's retry backoff
    registry.failure = failure
    for framing in FRAMINGS:
        with pytest.raises(WorkerError) as error:
            deserializer.to_post(encode_record(*framing))
        assert error.value.code == "decoder_offline"
