import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from support.programs import chromium, need

import opsmith as om
from opsmith.profiler import roofs


@pytest.fixture
def profiled(tmp_path):
    """The profile.json of one call."""

    def profiled(operator, *args, **keywords):
        with om.profile(output=tmp_path, warm_up=1) as profile:
            operator(*args, **keywords)
        (launch,) = profile.launches
        return launch

    return profiled


@pytest.fixture
def opsmith(tmp_path):
    """Runs the command in `tmp_path`. `root` is the folder of results that it made, if any."""

    def opsmith(*words, status=0, input=None, **settings):
        if words[0] == "profile":
            roofs.cpu_roofs()  # so that no command measures them
        before = set(tmp_path.rglob("OPPROF_*"))
        done = subprocess.run(
            [sys.executable, "-m", "opsmith", *map(str, words)],
            cwd=tmp_path,
            env=os.environ | {name: str(value) for name, value in settings.items()},
            input=input,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr or status
        (done.root,) = set(tmp_path.rglob("OPPROF_*")) - before or [None]
        paths = sorted(done.root.rglob("profile.json")) if done.root else []
        done.launches = [json.loads(path.read_text()) for path in paths]
        return done

    return opsmith


@pytest.fixture
def shared():
    folder = Path(__file__).parents[3] / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("the reference files are not beside this checkout")
    return folder


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    flags = "--disable-gpu --disable-quic --no-first-run --disable-background-networking".split()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium(), args=flags)


@pytest.fixture
def opened(browser):
    """Opens a report. The test fails on a console error, a dialog or a request."""
    page, complaints = browser.new_page(viewport={"width": 1300, "height": 800}), []
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("dialog", complaints.append)
    page.on(
        "request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or complaints.append(r)
    )

    def opened(path):
        page.goto(Path(path).as_uri())
        page.wait_for_selector("body[data-ready], iframe")
        return page

    yield opened
    page.close()
    assert complaints == []
