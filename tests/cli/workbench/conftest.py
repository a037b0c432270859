import http.client
import json
import os
import re
import shutil
import subprocess
import sys
import time

import pytest

from tests.cli.workbench.driver import HOSTILE, Driver
from tests.conftest import INSTALLED_VENDOR_PYTHON
from tests.needs import lacks_tool
from tests.samples import classifier_model, save


class Server:
    """`knapper ui` on a free port of this machine, and a client for it."""

    def __init__(self, workspace, limit=20, **variables):
        self.workspace = workspace
        options = f"--workspace={workspace}", "--port=0", f"--upload-limit={limit}"
        self.process = subprocess.Popen(
            [sys.executable, "-m", "knapper", "ui", *options],
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | variables,
        )
        found = re.search(r"http://127.0.0.1:(\d+)/\?token=(\S+)", self.process.stdout.readline())
        self.address, self.port, self.token = found[0], int(found[1]), found[2]

    def ask(self, method, route, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=100)
        if isinstance(body, dict):
            body, headers["Content-Type"] = json.dumps(body), "application/json"
        headers = {"Cookie": f"knapper-{self.port}={self.token}"} | headers
        connection.request(method, route, body, headers)
        response = connection.getresponse()
        data = response.read()
        connection.close()
        is_json = "json" in response.getheader("Content-Type", "")
        return response.status, json.loads(data) if is_json else data

    def upload(self, kind, *files):
        batch = self.ask("POST", "/api/batches", {"kind": kind})[1]
        for file in files:
            assert self.ask("PUT", f"/api/batches/{batch}/{file.name}", file.read_bytes())[0] == 200
        return self.ask("POST", f"/api/batches/{batch}", {"count": len(files)})[1]["id"]

    def listed(self, kind):
        return self.ask("GET", "/api/state")[1][kind]

    def built(self, **form):
        build = self.build(self.ask("POST", "/api/builds", form)[1])
        assert build["state"] == "done", build
        return build

    def build(self, number, until=lambda build: build["state"] != "running"):
        for _ in range(2000):
            (found,) = [b for b in self.listed("builds") if b["id"] == number]
            if until(found):
                return found
            time.sleep(0.05)
        raise AssertionError(found)

    def stuck_build(self, file):
        """It runs until it is cancelled, as its model is a pipe that nothing writes to."""
        model = self.upload("models", file)
        (path := self.workspace / f"models/{model}/files" / file.name).unlink()
        os.mkfifo(path)
        number = self.ask("POST", "/api/builds", {"model": model})[1]
        return self.build(number, until=lambda build: build.get("stages"))

    def cancel(self, build):
        self.ask("POST", f"/api/builds/{build['id']}/cancel")

    def stop(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def serve(tmp_path):
    servers = []

    def start():
        servers.append(Server(tmp_path / "workspace"))
        return servers[-1]

    yield start
    for server in servers:
        if server.process.returncode is None:
            server.stop()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The one that the browser's tests share. It has the vendor's toolkit, if this machine does."""
    toolkit = {"KNAPPER_VENDOR_PYTHON": str(INSTALLED_VENDOR_PYTHON or "")}
    server = Server(tmp_path_factory.mktemp("workspace"), **toolkit)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def build(server, photos, tmp_path_factory):
    """A finished int8 build of the small classifier, one of whose layers has a hostile name."""
    model = classifier_model()
    model.graph.node[0].name = HOSTILE
    model = server.upload("models", save(model, tmp_path_factory.mktemp("hostile")))
    photos = server.upload("photos", *sorted(photos.iterdir()))
    return server.built(model=model, photos=photos, recipe="classify", effort="fast")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        lacks_tool("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A page of real Chromium. The test fails on any script's error or outside request."""
    problems = []

    def watch(route):
        is_ours = route.request.url.startswith(("http://127.0.0.1:", "file:"))
        problems.extend([route.request.url] * (not is_ours))
        route.continue_() if is_ours else route.abort()

    def listen(said):
        is_provoked = re.search(r"status of 400|net::ERR_", said.text)
        problems.extend([said.text] * (said.type == "error" and not is_provoked))

    page = browser.new_page(viewport={"width": 1360, "height": 900}, locale="en-US")
    page.set_default_timeout(45_000)
    page.route(re.compile(r"^(?!http://127\.0\.0\.1:)"), watch)
    page.on("console", listen)
    page.on("pageerror", lambda error: problems.append(str(error)))
    yield page
    page.close()
    assert problems == []


@pytest.fixture
def user(page, server):
    return Driver(page, server)
