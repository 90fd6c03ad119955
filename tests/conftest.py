import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

# Torch's and NumPy's threads spin while they wait for each other. With the tests' tiny tensors and one busy core, that
# is nearly all that they do. It must be set before they are imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Under xdist a file stays in one worker, which makes its fixtures once. The calibration's worlds are spread."""
    for item in items:
        if {"browser", "driver"} & set(item.fixturenames):
            item.add_marker(pytest.mark.browser)
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            if item.path != Path(__file__).with_name("test_calibration.py"):
                item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CONCEPTGAUGE_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not here")
    return folder


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if executable is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable)
        yield chromium
        chromium.close()
