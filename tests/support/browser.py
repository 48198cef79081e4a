"""A headless Chromium fixture."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

EXECUTABLE_NAMES = ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="module")
def browser():
    names = [os.environ.get("MODSIEVE_TEST_CHROMIUM", ""), *EXECUTABLE_NAMES]
    path = next(filter(None, map(shutil.which, names)), None)
    if not path:
        pytest.fail(
            "This test needs Chromium: run `sudo apt-get install -y chromium`, "
            "or set MODSIEVE_TEST_CHROMIUM to Chrome's path."
        )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)
