"""The Python client."""

import http.server
import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from highwater import After, Client, Job, OpenRun, Refused, RunEnded, Target, binary


def shell(script, **fields):
    return Job(rule="shell", argv=["sh", "-c", script], **fields)


def test_a_workflow_is_submitted_watched_and_read(machine):
    machine.write(
        "flow.yaml", 'params: { word: none }\ntasks:\n  say: { run: echo "$param_word" }\n  bad: { run: exit 3 }'
    )
    client = Client()

    run = client.wait(client.submit("flow.yaml", params={"word": "hello"}, memory=500_000_000))

    assert (run.state, run.counts["failed"]) == ("failed", 1)
    assert run.ended_at >= run.submitted_at
    assert [each.id for each in client.runs()] == [run.id]
    assert client.log(run, "say") == b"".join(client.follow_log("last", "say")) == b"hello\n"
    [bad] = client.tasks(run, state="failed").values()
    assert (bad.name, bad.attempts[0].exit_code) == ("bad", 3)
    with pytest.raises(Refused, match="nothing") as refusal:
        client.log(run, "nothing")
    assert refusal.value.status == 404


def test_files_are_uploaded_and_outputs_downloaded(machine):
    machine.write("a.txt", "a\n")
    machine.write("b.txt", "b\n")
    flow = machine.write("flow.yaml", "tasks:\n  t: { run: 'cat a.txt $(echo b).txt >out', outputs: [out] }")
    client = Client()

    run = client.wait(client.submit(flow, upload=True, include=["b.txt"]))
    client.download(run, to="got")

    assert Path("got/out").read_text() == "a\nb\n"


def test_a_wait_times_out_and_a_run_is_cancelled(machine):
    client = Client()
    run = client.submit(machine.write("flow.yaml", "tasks:\n  slow: { run: sleep 600 }"))
    with pytest.raises(TimeoutError):
        client.wait(run, 0.05)
    client.cancel(run)
    assert client.wait(run).state == "cancelled"


def test_bad_input_is_refused_with_its_cause(machine):
    with pytest.raises(Refused, match="missing.yaml"):
        Client().submit("missing.yaml")
    with pytest.raises(Refused, match="lots"):
        OpenRun("pipeline", memory="lots")
    with pytest.raises(TypeError, match="argv"):
        Job(rule="a", argv="echo hello")


def test_an_open_run_reports_each_end_once(machine):
    with OpenRun("pipeline", env={"WORD": "hello"}) as run:
        bad = shell("exit 3", name="a/b [c]?")
        names = run.add([bad, shell("true", after=[After(bad.name)]), shell('echo "$WORD"', request_bytes=10**8)])
        ended = []
        while len(ended) < 3:
            ended += run.ended(None)
        assert {job.name: job.state for job in ended} == dict(
            zip(names, ["failed", "skipped", "succeeded"], strict=True)
        )
        assert (run.log(names[0]), run.log(names[2])) == (b"", b"hello\n")
        run.close("succeeded")
        assert run.wait().succeeded
        assert run.usage().rules["shell"].requested_byte_s > 0
        with pytest.raises(RunEnded):
            run.ended(None)


def test_threads_wait_for_their_own_jobs_while_the_server_restarts(machine):
    with OpenRun("pipeline") as run, ThreadPoolExecutor() as threads:
        script = "echo $$ >> pid{0}; until [ -e go ]; do sleep 0.05; done; exit {0}"
        ends = [threads.submit(run.run_job, shell(script.format(number))) for number in range(2)]
        pids = [machine.await_pid(f"pid{number}") for number in range(2)]
        os.kill(machine.server(), signal.SIGKILL)
        machine.write("go", "")
        assert [end.result(120).last_attempt.exit_code for end in ends] == [0, 1]
        assert [machine.await_pid(f"pid{number}") for number in range(2)] == pids


def test_an_exception_ends_the_jobs(machine):
    with pytest.raises(KeyboardInterrupt), OpenRun("pipeline") as run:
        run.add([shell("echo $$ > pid; exec sleep 600")])
        pid = machine.await_pid("pid")
        raise KeyboardInterrupt
    assert not machine.is_alive(pid)
    assert run.status().state == "cancelled"


def test_the_token_goes_neither_to_a_proxy_nor_where_a_redirect_points(machine, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as elsewhere:
        elsewhere_url = f"http://127.0.0.1:{elsewhere.getsockname()[1]}"
        for name in ["http_proxy", "HTTP_PROXY", "all_proxy"]:
            monkeypatch.setenv(name, elsewhere_url)
        for name in ["no_proxy", "NO_PROXY"]:
            monkeypatch.delenv(name, raising=False)

        class Redirect(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(307)
                self.send_header("Location", elsewhere_url)
                self.end_headers()

        with http.server.HTTPServer(("127.0.0.1", 0), Redirect) as gateway:
            threading.Thread(target=gateway.serve_forever, args=[0.01], daemon=True).start()
            target = Target(
                coordinator=f"http://127.0.0.1:{gateway.server_port}", token_file=machine.write("token", "x")
            )
            with pytest.raises(Refused, match="redirects"):
                Client(target).runs()
            gateway.shutdown()
        elsewhere.setblocking(False)
        with pytest.raises(BlockingIOError):
            elsewhere.accept()


def test_a_coordinator_with_tls_is_trusted_only_through_its_ca(machine):
    state = machine.root / "coordinator"
    machine.start(binary(), "coordinator", "--state-dir", state, "--listen", "127.0.0.1:0", "--tls")
    machine.eventually((state / "server.json").exists)
    url = json.loads((state / "server.json").read_text())["url"]
    assert url.startswith("https://")
    assert Client(Target(coordinator=url, token_file=state / "admin.token")).runs() == []
    token_without_ca = machine.write("token", (state / "admin.token").read_text())
    with pytest.raises(Refused, match="certificate"):
        Client(Target(coordinator=url, token_file=token_without_ca)).runs()
