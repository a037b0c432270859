import os
import shlex
import signal
from pathlib import Path

from tests.processes import is_alive, wait_until


def children_of(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [int(pid) for task in tasks for pid in (task / "children").read_text().split()]


def job_of(server):
    (pid,) = [pid for each in children_of(server.process.pid) for pid in children_of(each)]
    return pid


def test_only_its_own_page_gets_in(server):
    assert server.ask("GET", "/api/state")[0] == 200
    for headers in (
        {"Cookie": ""},
        {"Cookie": f"knapper-{server.port}=wrong"},
        {"Host": f"example.test:{server.port}"},
        {"Host": f"localhost.example.test:{server.port}"},
        {"Origin": "http://example.test"},
        {"Origin": f"http://127.0.0.1:{server.port + 1}"},
        {"Origin": "null"},
    ):
        for method, route in (("GET", "/"), ("GET", "/api/state"), ("POST", "/api/batches")):
            assert server.ask(method, route, {"kind": "models"}, **headers)[0] == 403
    assert server.ask("GET", "/?token=wrong", Cookie="")[0] == 403
    assert server.ask("GET", f"/?token={server.token}", Cookie="")[0] == 303


def test_nothing_leaves_the_workspace_or_passes_the_limit(serve, classifier, tmp_path):
    server = serve()
    model = server.upload("models", classifier)
    batch = "/api/batches/" + server.ask("POST", "/api/batches", {"kind": "models"})[1]
    for name in ("../x", "%2e%2e/%2e%2e/%2e%2e/%2e%2e/x", f"{tmp_path}/x", "a%5c..%5cx", "a%00"):
        assert server.ask("PUT", f"{batch}/{name}", b"x")[0] == 400
    assert server.ask("PUT", f"{batch}/big", **{"Content-Length": "30000000"})[0] == 413
    assert server.ask("PUT", f"{batch}/small", b"x")[0] == 200
    assert server.ask("PUT", f"{batch}/big", iter([bytes(20_000_000)]))[0] == 413
    assert server.ask("POST", batch, {"count": 2})[0] == 400
    assert server.ask("POST", "/api/check", **{"Content-Length": "30000000"})[0] == 413
    assert server.ask("GET", "/report/%2e%2e/facts.py")[0] == 404
    for field in ({"recipe": str(classifier)}, {"constants": f"a={tmp_path}/x.npy"}, {"extra": 1}):
        assert server.ask("POST", "/api/builds", {"model": model} | field)[0] == 400
    (server.workspace / "models/1/files/link").symlink_to(tmp_path)
    assert (
        server.ask("POST", "/api/builds", {"model": model, "constants": "a=link/x.npy"})[0] == 404
    )
    assert [each.name for each in tmp_path.iterdir()] == ["workspace"]
    assert [each["id"] for each in server.listed("models")] == [model]
    assert server.listed("builds") == list((server.workspace / "scratch").iterdir()) == []


def test_a_list_of_samples_names_only_uploaded_files(server, photos, tmp_path):
    listing = tmp_path / "pairs.txt"
    listing.write_text(f"C:\\set\\0.png, ./1.png\n{photos}/2.png ../../3.png\n")
    number = server.upload("photos", listing, photos / "0.png", photos / "1.png")
    lines = (server.workspace / f"photos/{number}/list.txt").read_text().splitlines()
    assert lines[1:] == ['"files/0.png" "files/1.png"']
    assert server.listed("photos")[0]["missing"] == [f"{photos}/2.png", "../../3.png"]


def test_builds_survive_a_crash_a_cancel_and_a_restart(serve, cli, classifier, monkeypatch):
    server = serve()
    model = server.upload("models", classifier)
    crashed = server.stuck_build(classifier)
    os.kill(job_of(server), signal.SIGKILL)
    assert "crashed" in server.build(crashed["id"])["error"]
    cancelled, pid = server.stuck_build(classifier), job_of(server)
    assert server.ask("POST", "/api/builds", cancelled["form"])[1] == cancelled["id"]  # no second
    server.cancel(cancelled)
    refused = server.ask("POST", "/api/builds", {"model": model, "mean": "--help"})[1]
    assert server.build(refused)["error"].startswith("--mean is '--help'")
    assert not is_alive(pid)
    done = server.built(model=model, std="9")

    server.stuck_build(classifier)
    processes = [job_of(server), *children_of(server.process.pid)]
    server.stop()
    server = serve()
    states = [build["state"] for build in server.listed("builds")]
    assert states == ["interrupted", "done", "failed", "cancelled", "failed"]
    wait_until(lambda: not any(map(is_alive, processes)))

    kept = server.ask("GET", f"/api/builds/{done['id']}/files/model.knap")[1]
    monkeypatch.chdir(server.workspace)
    cli(*shlex.split(done["command"])[1:], "-o", "again.knap")
    assert Path("again.knap").read_bytes() == kept
