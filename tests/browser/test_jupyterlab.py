"""The report in JupyterLab's HTML viewer: a sandboxed frame with a <base> of its own."""

import json
import os
import secrets
import subprocess
import sys

import pytest

from tests.browser.page import IS_ROOT, parse_tsv

MEMBERS = "[data-section=members]"


@pytest.fixture
def lab_url(browser, topics, tmp_path):
    """The URL that opens the report in a private server, which makes no request of its own."""
    token = secrets.token_hex()
    directories = "CONFIG_DIR", "DATA_DIR", "RUNTIME_DIR"
    environment = {f"JUPYTER_{name}": str(tmp_path) for name in directories}
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--ip=127.0.0.1", "--port=0"),
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        *(f"--ServerApp.root_dir={topics.path.parent}", *["--allow-root"] * IS_ROOT),
    ]
    with subprocess.Popen(command, env=os.environ | environment | {"JUPYTER_TOKEN": token}) as lab:
        try:
            path = tmp_path / f"jpserver-{lab.pid}.json"
            server = json.loads(browser.wait_until(lambda: path.exists() and path.read_text()))
            yield f"{server['url']}lab/tree/report.html?token={token}"
        finally:
            browser.driver.get("about:blank")
            lab.terminate()


@pytest.mark.slow
def test_report_works_in_the_html_viewer(page, topics, lab_url):
    def enter_frame():
        page.driver.switch_to.frame(page.wait_until(lambda: page.find_elements("iframe"))[0])

    page.set_viewport(1366)
    page.driver.get(lab_url)
    page.wait_until(lambda: page.find_elements("iframe[src^=blob]"))
    page.wait_until(lambda: not page.find_elements("#jupyterlab-splash"))
    enter_frame()
    text = page.wait_until(lambda: page.driver.find_element("tag name", "body").text)
    assert "Trust HTML" in text and "word cluster 2 has" in text and "significant" in text

    page.driver.switch_to.default_content()
    page.click_text("jp-button", "Trust HTML")
    page.wait_until(lambda: "Distrust HTML" in page.list_texts("jp-button"))
    enter_frame()
    page.wait_for_view()
    page.follow_link("Plots", "nav")
    assert page.run_script("return scrollY") > 0
    page.search_nodes("899")
    page.follow_link("899")
    cluster = topics.model.labels_["paper"][899]
    page.follow_link(f"paper cluster {cluster}")
    assert "899" in [row[0] for row in parse_tsv(page.copy_table(MEMBERS)[0])]
    page.click_text(f"{MEMBERS} button", "Download")
    assert "Use Copy" in page.get_text("[role=status]")
    assert page.run_script("return location.protocol") == "blob:"
