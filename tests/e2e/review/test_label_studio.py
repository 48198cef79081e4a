"""The round trip through a real Label Studio on loopback.

To run it, install `label-studio` in a separate virtual environment, and set
MODSIEVE_TEST_LABEL_STUDIO to the path of its executable.
"""

import json
import os
import secrets
import socket
import subprocess

import pytest
from playwright.sync_api import Error as PlaywrightError
from playwright.sync_api import expect

from tests.support.kafka_client import wait_until
from tests.support.review import build_record, write_records

EXECUTABLE = os.environ.get("MODSIEVE_TEST_LABEL_STUDIO")
USERNAME = "moderator@example.com"
TIMEOUT_SECONDS = 400
DISABLE_TELEMETRY = {
    "LABEL_STUDIO_COLLECT_ANALYTICS": "false",
    "LABEL_STUDIO_LATEST_VERSION_CHECK": "false",
    "LABEL_STUDIO_SENTRY_DSN": "",
    "LABEL_STUDIO_FRONTEND_SENTRY_DSN": "",
}
CONTEXT = {"community": "kids", "timestamp": 1_799_400_000_000, "meta": {"author": "<b>sam</b>"}}
RECORDS = [
    build_record(
        1, "😀👨‍👩‍👧 I will hurt you 😀 today", "threat", spans=[(None, 14, "hurt you")], **CONTEXT
    ),
    build_record(2, "A <b>title</b> 😀\r\n\0\n😀 you idiot, bye", spans=[("body", 6, "idiot")]),
    build_record(3, "lovely weather", label=None),
]
EXPECTED_HIGHLIGHTS = [["hurt you"], ["idiot"], []]

pytestmark = [
    pytest.mark.skipif(not EXECUTABLE, reason="MODSIEVE_TEST_LABEL_STUDIO is not set"),
    pytest.mark.timeout(2 * TIMEOUT_SECONDS),
]


@pytest.fixture
def page(browser, tmp_path):
    """Start Label Studio, and return a page that is logged in and can reach only that server."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    base_url = f"http://127.0.0.1:{port}"
    password = secrets.token_hex(8)
    command = [EXECUTABLE, "start", "--no-browser", "--internal-host", "127.0.0.1"]
    command += ["--port", str(port), "--username", USERNAME, "--password", password]
    environment = os.environ | DISABLE_TELEMETRY | {"LABEL_STUDIO_BASE_DATA_DIR": str(tmp_path)}
    page = browser.new_page(base_url=base_url)
    page.set_default_timeout(60_000)
    page.route(lambda url: not url.startswith(f"{base_url}/"), lambda route: route.abort())

    def is_healthy():
        assert server.poll() is None, "Label Studio exited"
        try:
            return page.request.get("/health").ok
        except PlaywrightError:
            return False

    with subprocess.Popen(command, env=environment, cwd=tmp_path) as server:
        try:
            wait_until(is_healthy, timeout=TIMEOUT_SECONDS)
            page.goto("/user/login/")
            page.fill("[name=email]", USERNAME)
            page.fill("[name=password]", password)
            page.click("button[type=submit]")
            page.wait_for_url(lambda url: "login" not in url)
            yield page
        finally:
            server.terminate()


def test_label_studio_round_trip(page, invoke_cli, tmp_path):
    source = write_records(tmp_path / "review.jsonl", RECORDS)
    config_path = tmp_path / "config.xml"
    options = ["--format", "label-studio", "--labeling-config", config_path]
    tasks = json.loads(invoke_cli("review", "export", source, *options).stdout)
    settings = {"title": "Review", "label_config": config_path.read_text()}
    project_id = page.request.post("/api/projects/", data=settings).json()["id"]
    response = page.request.post(f"/api/projects/{project_id}/import", data=tasks)
    assert response.ok, response.text()

    page.goto(f"/projects/{project_id}/data?labeling=1")
    for record, expected_highlights in zip(RECORDS, EXPECTED_HIGHLIGHTS, strict=True):
        editor = page.locator(".lsf-main-content")
        expect(editor).to_contain_text(f"post_id: {record.post_id}", timeout=60_000)
        expect(editor.locator(".htx-highlight")).to_have_text(expected_highlights)
        page.screenshot(path=tmp_path / f"task-{record.post_id}.png")
        assert editor.locator("b").count() == 0
        if record.action == "allow":
            editor.get_by_role("radio").first.check()
        with page.expect_response(lambda response: "/annotations" in response.url):
            page.get_by_test_id("bottombar-submit-button").click()

    for export_type in ("JSON", "JSON_MIN", "CSV"):
        export_path = tmp_path / f"annotations-{export_type}"
        response = page.request.get(f"/api/projects/{project_id}/export?exportType={export_type}")
        export_path.write_bytes(response.body())
        result = invoke_cli("review", "import", export_path)
        assert result.exit_code == 0, result.stderr
        decisions = sorted(map(json.loads, result.stdout.splitlines()), key=lambda d: d["post_id"])
        assert [decision["text"] for decision in decisions] == [record.text for record in RECORDS]
        assert [decision["labels"]["abuse"] for decision in decisions] == [0, 1, 1]
        assert [decision["labels"]["threat"] for decision in decisions] == [1, 0, 0]
        assert [decision["audit_rate"] for decision in decisions] == [None, None, 0.1]
        assert all(decision["moderator"] for decision in decisions)
