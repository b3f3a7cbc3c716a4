import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from gemmwatch.journal.storage import Journal


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "results", pytest.fail)


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running, which must not outlive these tests."""
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if not program:
        pytest.skip("needs chromium on PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        arguments = ["--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=program, args=arguments)
