"""The examples in the manual, run as they are written."""

import os
import re
import secrets
import shutil
import subprocess
import sys

import pytest
import yaml

from proxy.cli.arguments import parser
from proxy.config import Source
from tests.harness import ROOT

NODE = ROOT / "tests" / "node"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNERS = {"python": [sys.executable, "-c"], "sh": ["sh", "-ec"], "js": ["node", "--input-type=module", "-e"]}
POD = "# A Deployment's"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(language, code, client):
    if language == "js" and not (shutil.which("node") and (NODE / "node_modules").exists()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs: npm install --prefix tests/node")
    command = [*RUNNERS[language], code.replace("http://127.0.0.1:4000", client.url)]
    return subprocess.check_output(command, cwd=NODE, text=True)


@pytest.fixture
def client(serve):
    return serve(routes={"echo": {"model": "echo"}})


@pytest.mark.parametrize(
    ("language", "code"), blocks(ROOT / "docs" / "clients.md"), ids=lambda code: code.split()[-1][-30:]
)
def test_client_set_ups(client, language, code):
    client.say("earlier words", id="demo")
    assert "user: earlier words" in run(language, code, client)
    assert client.stored("demo")[2] == "Hello"


def test_the_readme_prints_what_it_says(spawn, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text((ROOT / "config.yaml").read_text().replace("# recall:", "recall:"))
    found = blocks(ROOT / "README.md")
    at = next(index for index, (language, _) in enumerate(found) if language == "python")
    printed = run(*found[at], spawn(config))
    assert undated(printed) == undated(found[at + 1][1])


def undated(text):
    return re.sub(r"\d{4}-\d\d-\d\d", "DATE", text)


def test_every_config_is_valid(monkeypatch):
    configs = [code for page in PAGES for language, code in blocks(page) if language == "yaml"]
    configs = [code for code in configs if not code.startswith(POD)]
    assert configs
    for code in configs:
        for name in re.findall(r"\$\{(\w+)\}", code):
            monkeypatch.setenv(name, secrets.token_hex(32))  # It may be an encryption key.
        Source("example").parse(code.encode())


def test_the_pods_arguments_and_probes_work(serve):
    (pod,) = [code for _, code in blocks(ROOT / "docs" / "deployment.md") if code.startswith(POD)]
    (container,) = yaml.safe_load(pod)["containers"]
    assert parser().parse_args(container["args"]).host == "0.0.0.0"
    stranger = serve(auth={"keys": {"a": ["another-key"]}})
    for probe in "startupProbe", "livenessProbe", "readinessProbe":
        assert stranger.http.get(container[probe]["httpGet"]["path"]).status_code == 200


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for link in re.findall(r"\]\((?!https?:)([^)]+)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), (page.name, link)
            assert not anchor or anchor in anchors(target), (page.name, link)
