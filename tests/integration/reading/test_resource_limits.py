import subprocess
import sys

import pytest

SCRIPT = """
import resource
from aiokafka import ConsumerRecord
from modsieve.errors import PostError
from modsieve.stream.deserializer import RecordDeserializer
from modsieve.stream.settings import Settings

resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
deserializer = RecordDeserializer(Settings(text_field="text,images.*.alt"))
for value in (
    b'{"text": "", "meta": [' + b"[]," * 690_000 + b"[]]}",
    b'{"text": "", "images": [' + b"{}," * 690_000 + b"{}]}",
    b"{" + b"".join(b'"%x":0,' % index for index in range(200_000)) + b'"text":"","text":""}',
    b"[" * (2 << 20),
    b'{"a":' * 400_000,
    b"9" * (2 << 20),
    b" " * (99 << 20),
):
    record = ConsumerRecord("posts", 0, 0, 0, 0, None, value, None, -1, -1, ())
    try:
        print(deserializer.to_post(record).id)
    except PostError as error:
        print(error.code)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_worst_case_records_fit_resource_limits():
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True
    )
    assert result.stdout.split() == [
        "posts:0:0",
        "posts:0:0",
        "duplicate_key",
        "too_deep",
        "too_deep",
        "not_json",
        "record_too_large",
    ]
