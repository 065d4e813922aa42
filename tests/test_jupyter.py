"The first tutorial in JupyterLab, as a reader runs it."

import json
import os
import secrets
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect
from test_project import BIN
from test_site import needs_chromium, open_browser
from test_tuning import wait_until

TUTORIAL = Path(__file__).parent.parent / "nbs/tutorials/first_agent.ipynb"
WATCH_CURVES = """() => {
    window.curves = new Set();
    new MutationObserver(() => {
        const bar = document.querySelector(".jp-OutputArea progress");
        const line = bar?.closest(".jp-OutputArea-output").querySelector("polyline");
        if (line) window.curves.add(line.getAttribute("points"));
    }).observe(document.body, {childList: true, subtree: true});
}"""


@pytest.fixture
def lab(tmp_path):
    "The address and the token of a server whose only notebook is the tutorial, with no outputs."
    notebook, token = json.loads(TUTORIAL.read_bytes()), secrets.token_hex()
    for cell in notebook["cells"]:
        cell |= {"outputs": []} if "outputs" in cell else {}
    (tmp_path / TUTORIAL.name).write_text(json.dumps(notebook))
    overrides = tmp_path / "settings/@jupyterlab/notebook-extension/tracker.jupyterlab-settings"
    overrides.parent.mkdir(parents=True)
    overrides.write_text('{"windowingMode": "none"}')
    directories = dict(
        JUPYTER_RUNTIME_DIR="runtime",
        JUPYTER_CONFIG_DIR="config",
        JUPYTERLAB_SETTINGS_DIR="settings",
        JUPYTERLAB_WORKSPACES_DIR="spaces",
    )
    variables = (
        os.environ | {name: str(tmp_path / x) for name, x in directories.items()} | {"JUPYTER_TOKEN": token}
    )
    variables |= {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "MPLBACKEND": "inline"}
    command = [
        BIN / "jupyter",
        "lab",
        "--no-browser",
        "--ip=127.0.0.1",
        "--port=0",
        "--allow-root",
        "--LabApp.news_url=None",
    ]
    command += [
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    with subprocess.Popen(command, cwd=tmp_path, env=variables, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: [json.loads(x.read_text()) for x in tmp_path.glob("runtime/jpserver-*.json")])
            port = json.loads(next(tmp_path.glob("runtime/jpserver-*.json")).read_text())["port"]
            yield f"http://127.0.0.1:{port}/", token
        finally:
            server.terminate()


@needs_chromium
@pytest.mark.slow
def test_the_first_tutorial_shows_its_curve_video_and_slider(lab):
    base, token = lab
    with open_browser(base) as (page, _):
        page.goto(f"{base}lab/tree/{TUTORIAL.name}?token={token}")
        expect(page.locator("#jp-main-statusbar")).to_contain_text("Idle", timeout=90_000)
        page.evaluate(WATCH_CURVES)
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.get_by_text("Run All Cells", exact=True).click()
        expect(page.locator(".jp-CodeCell").last.locator(".jp-OutputArea")).to_contain_text(
            "PPO", timeout=240_000
        )
        assert page.evaluate("window.curves.size") > 1
        assert page.locator("img[alt='An episode']").evaluate("image => image.naturalWidth") > 100
        page.locator(".noUi-handle").press("Home")
        expect(page.locator(".jp-Notebook")).to_contain_text("learning rate is 1.0e-05", timeout=30_000)
        assert not page.locator("[data-mime-type='application/vnd.jupyter.error']").count()
