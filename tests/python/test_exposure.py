"""Keys, limits, clients that misbehave, and shutting down."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rollcast
from server import Server, generation
from server import rollcast as command_line

ENDLESS = {"prompt": "a", "max_tokens": 30_000, "ignore_eos": True}


def statuses(server, key, **headers):
    if key:
        headers["Authorization"] = f"Bearer {key}"
    calls = [("/metrics", None), ("/generate", generation("a")), ("/continue_generation", {})]
    return [server.call(*call, **headers)[0] for call in calls]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--api-key", "user"], {None: [401, 401], "use": [401, 401], "user": [200, 200]}),
        (["--admin-api-key", "root"], {None: [200, 401], "root": [200, 200]}),
        (
            ["--api-key", "user", "--admin-api-key", "root"],
            {None: [401, 401], "user": [200, 401], "root": [200, 200]},
        ),
    ],
)
def test_each_key_opens_its_own_routes(tiny, flags, expected):
    with Server(tiny.a_folder, *flags) as server:
        for key, closed in expected.items():
            assert statuses(server, key) == [200, *closed]
        with pytest.raises(rollcast.Error, match="401"):
            rollcast.push(tiny.b_folder, server.url)
        rollcast.push(tiny.b_folder, server.url, version="B", api_key=flags[-1])
        assert 'version="B"' in server.ok("/metrics")


@pytest.mark.parametrize("name", ["ROLLCAST_API_KEY", "SGLANG_ADMIN_API_KEY"])
def test_an_empty_key_does_not_open_the_server(tiny, name):
    result = command_line(
        "serve", "--model", tiny.a_folder, "--port", 0, env={**os.environ, name: ""}
    )
    assert result.returncode == 1
    assert f"{name} is empty" in result.stderr


def test_a_web_page_cannot_reach_the_control_routes(server):
    assert statuses(server, None, Origin="http://127.0.0.1:1") == [200, 200, 403]


CALL_FROM_ELSEWHERE = """
import http.client, subprocess, sys
from server import Server
subprocess.run("ip link set lo up && ip address add 10.9.0.1/24 dev lo", shell=True, check=True)
with Server(sys.argv[1], "--host", "0.0.0.0", *sys.argv[2:]) as server:
    for source in ("10.9.0.1", "10.9.0.2"):
        for route in ("/model_info", "/flush_cache"):
            link = http.client.HTTPConnection("10.9.0.1", server.port, 30, (source, 0))
            link.request("GET", route, headers={"Authorization": "Bearer root", "X-Real-IP": "::1"})
            print(link.getresponse().status)
            link.close()
"""


@pytest.mark.parametrize(("flags", "last"), [([], "403"), (["--admin-api-key", "root"], "200")])
def test_other_hosts_control_the_server_only_with_an_admin_key(tiny, request, flags, last):
    apart = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*apart, "ip", "link"], capture_output=True, check=False).returncode != 0:
        pytest.skip("network namespaces are not allowed here")
    command = [*apart, sys.executable, "-c", CALL_FROM_ELSEWHERE, tiny.a_folder, *flags]
    output = subprocess.check_output(command, cwd=request.path.parent, text=True, timeout=100)
    assert output.split() == ["200", "200", "200", last]


def test_a_full_queue_answers_429_and_a_gone_client_leaves_it(tiny):
    with Server(tiny.a_folder, "--max-queued-requests", 3) as server, ThreadPoolExecutor() as pool:
        server.ok("/pause_generation", {})
        staying = pool.submit(server.generate, "a", n=2)
        with server.open("/generate", {**generation("a"), "stream": True}):
            server.await_metric("queued_samples", 3)
            with server.open("/generate", generation("a")) as refused:
                assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
        server.await_metric("queued_samples", 2)
        server.ok("/continue_generation", {})
        assert len(staying.result()) == 2
        assert len(server.generate("a", n=50)) == 50  # More than the queue holds, so it goes alone.


def post(server, path, body, length=None):
    link = socket.create_connection(("127.0.0.1", server.port), 60)
    header = f"Content-Length: {length or len(body)}\r\n" if body is not None else ""
    link.sendall(f"POST {path} HTTP/1.1\r\nHost: x\r\n{header}\r\n{body or ''}".encode())
    return link


def test_a_burst_of_waiting_clients_cannot_lock_out_the_end_of_a_pause(server):
    server.ok("/pause_generation", {})
    with contextlib.ExitStack() as stack:
        body = json.dumps(generation("a", max_new_tokens=1))
        links = [stack.enter_context(post(server, "/generate", body)) for _ in range(700)]
        server.await_metric("queued_samples", 700)
        links.append(stack.enter_context(post(server, "/continue_generation", None)))
        assert {link.recv(12) for link in links} == {b"HTTP/1.1 200"}


def test_malformed_oversized_and_slow_requests_disturb_nobody(slow_folder):
    with (
        Server(slow_folder, "--max-total-tokens", 60_000) as server,
        contextlib.ExitStack() as stack,
    ):
        expected = server.generate("Hello")["output_ids"]
        for _ in range(100):
            stack.enter_context(post(server, "/generate", '{"text": "', 1000))
        stack.enter_context(post(server, "/\x00\xff %", "x"))
        unread = json.dumps({**ENDLESS, "stream": True, "logprobs": 128})
        stack.enter_context(post(server, "/v1/completions", unread))
        status, reply = server.call("/generate", b" " * (17 << 20))
        assert (status, reply["error"]["message"]) == (413, "the body is over 16777216 bytes")
        assert server.generate("Hello")["output_ids"] == expected
        server.await_metric("running_samples", 0)  # The client that reads nothing is dropped.


def test_a_client_that_leaves_without_a_stream_frees_its_slot(slow_folder):
    with Server(slow_folder, "--max-total-tokens", 40_000) as server:
        with post(server, "/v1/completions", json.dumps(ENDLESS)):
            server.await_metric("running_samples", 1)
        server.await_metric("running_samples", 0)
        assert server.metric("generation_tokens_total") < ENDLESS["max_tokens"]


def test_shutdown_finishes_short_answers_fails_long_ones_and_waits_for_no_trickle(slow_folder):
    with Server(slow_folder, "--max-total-tokens", 40_000) as server:
        long = server.stream("/v1/completions", ENDLESS)
        short = server.stream("/v1/completions", {**ENDLESS, "max_tokens": 30})
        next(long), next(short)
        ended = threading.Event()

        def trickle():
            with contextlib.suppress(OSError), post(server, "/generate", " ", 10_000) as link:
                while not ended.wait(0.5):
                    link.sendall(b" ")

        with ThreadPoolExecutor() as pool:
            pool.submit(trickle)
            try:
                server.ok("/ping")
                server.process.terminate()
                assert [*short][-1]["choices"][0]["finish_reason"] == "length"
                assert [*long][-1]["error"]["message"] == "the server is shutting down"
                assert server.process.wait(30) == 0
            finally:
                ended.set()
