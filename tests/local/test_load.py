"""The real server when it is busy: its queue, its metrics, and how it ends."""

import json
import os
import random
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families

from hi.llm.engine import Engine
from hi.local import exchange
from hi.local.request import Text
from tests.engine.test_shards import write_shards
from tests.gguf_files import write_llama, write_parrot
from tests.local.scripted import serving_script
from tests.local.serving import (
    USER,
    assert_one_error_line,
    events_in,
    hi_local,
    serving,
    wait_until,
)

FINISHING = r"hi-local: finishing the replies under way, for up to \d+ s; a second .*\n"


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    path = tmp_path_factory.mktemp("m") / "m.gguf"
    return write_parrot(path, b"aba", context=1 << 20, layers=1)


def metrics_of(server):
    """Each sample's value, by its name and its labels' values."""
    page = server.http.get("/metrics")
    assert page.headers["content-type"].startswith("text/plain; version=0.0.4")
    families = list(text_string_to_metric_families(page.text))
    assert all(family.documentation and family.type != "unknown" for family in families)
    return {
        (sample.name.removeprefix("hi_local_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_a_full_queue_gets_429_and_the_metrics_show_it(endless):
    name = 'odd "name\\'
    with serving(endless, "--max-batch-size", 1, "--max-queue", 2, "--model-id", name) as server:
        assert server.chat(max_tokens=3, n=2).usage.completion_tokens == 6
        server.wait_for(requests=0)
        with server.send("messages", messages=USER), server.send("responses", input="hi"):
            server.wait_for(running=1, waiting=1)
            with pytest.raises(openai.RateLimitError):
                server.chat(n=2)
            with server.send("completions", prompt="hi", max_tokens=10**6):
                server.wait_for(running=1, waiting=2)
                with pytest.raises(anthropic.RateLimitError) as refusal:
                    server.anthropic.messages.create(model="m", messages=USER, max_tokens=1)
                assert refusal.value.response.headers["retry-after"] == "5"
                busy = metrics_of(server)
        server.wait_for(requests=0, pages_used=0)
        idle = metrics_of(server)
        assert server.chat(max_tokens=1).choices[0].message.content == "a"

    assert [busy[(each,)] for each in ("running", "waiting", "places_used")] == [1, 2, 3]
    assert any(key[:2] == ("info", name) for key in idle)
    assert {
        key[1:]: n for key, n in idle.items() if key[0] == "requests_total" and "v1" in key[1]
    } == {
        ("/v1/chat/completions", "200"): 1,
        ("/v1/chat/completions", "429"): 1,
        ("/v1/messages", "429"): 1,
        ("/v1/messages", "499"): 1,
        ("/v1/responses", "499"): 1,
        ("/v1/completions", "499"): 1,
    }
    assert idle[("reply_tokens_total",)] == 6
    assert idle["reply_seconds_bucket", "+Inf"] == idle[("reply_seconds_count",)] == 2


def test_64_clients_on_few_pages_all_get_their_answers_though_a_third_hang_up(tmp_path):
    rng = random.Random(0)
    model = write_llama(tmp_path / "m.gguf", layers=1)
    routes = ["chat/completions", "messages", "responses"]

    def body(i, **more):
        turns = [{"role": "user", "content": f"Number {i % 24} " * (1 + i % 4)}]
        route = routes[i % 3]
        if route == "responses":
            return route, {"input": turns, "max_output_tokens": 48, "seed": i, **more}
        return route, {"messages": turns, "max_tokens": 48, "seed": i, **more}

    def answer(i):
        route, fields = body(i)
        reply = server.post(route, **fields).raise_for_status().json()
        said = reply.get("choices") or reply.get("content") or reply.get("output")
        return [each.get("content", each) for each in said or []]

    def hang_up(i, stream, after_bytes):
        route, fields = body(i, stream=stream)
        with server.send(route, **fields) as connection:
            while stream and after_bytes > 0 and (data := connection.recv(256)):
                after_bytes -= len(data)

    with serving(model, "--ctx-size", 128, "--kv-size", 256, "--threads", 1) as server:
        leavers = set(rng.sample(range(64), 21))
        stayers = sorted(set(range(64)) - leavers)
        with ThreadPoolExecutor(64) as clients:
            jobs = [
                clients.submit(hang_up, i, rng.random() < 0.8, rng.randrange(2000))
                if i in leavers
                else clients.submit(answer, i)
                for i in range(64)
            ]
        results = [job.result() for job in jobs]
        server.wait_for(requests=0, running=0, waiting=0, pages_used=0)
        assert server.health()["scheduler"]["preemptions"] > 0
        alone = list(map(answer, stayers))
    assert [results[i] for i in stayers] == alone
    assert len(set(map(json.dumps, alone))) > 30


def test_sigterm_refuses_new_work_and_lets_running_replies_finish(endless):
    options = "--max-batch-size", 1, "--drain-timeout", 600
    with serving(endless, *options, log=FINISHING) as server, ThreadPoolExecutor() as clients:
        with server.send("messages", messages=USER):  # keeps the next one from ending early
            server.wait_for(running=1)
            queued = clients.submit(server.chat, max_tokens=4)
            server.wait_for(waiting=1)
            server.process.terminate()
            wait_until(lambda: server.http.get("/health").status_code == 503)
            assert (server.health()["status"], metrics_of(server)[("ready",)]) == ("draining", 0)
            refusal = server.post("responses", input="hi")
            assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")
        assert queued.result().choices[0].message.content == "abab"
        assert server.process.wait() == 0


@pytest.mark.parametrize(
    ("seconds", "signals", "status"),
    [(1, [signal.SIGTERM], 0), (600, [signal.SIGTERM] * 2, 0), (600, [signal.SIGINT], 130)],
    ids=["the time is up", "a second signal", "Ctrl-C"],
)
def test_replies_that_may_not_finish_end_with_an_error(endless, seconds, signals, status):
    log = FINISHING if status == 0 else ""
    with (
        serving(endless, "--drain-timeout", seconds, log=log) as server,
        ThreadPoolExecutor() as pool,
    ):
        whole = pool.submit(server.post, "chat/completions", messages=USER)
        streamed = pool.submit(server.post, "messages", messages=USER, stream=True)
        server.wait_for(running=2)
        for number in signals[:-1]:
            server.process.send_signal(number)
            server.wait_for(status="draining")
        server.process.send_signal(signals[-1])
        assert server.process.wait() == status
    assert whole.result().status_code == 503
    assert events_in(streamed.result())[-1]["error"]["type"] == "overloaded_error"


def test_a_client_that_stops_reading_loses_its_place(monkeypatch):
    monkeypatch.setattr(exchange, "STALL_SECONDS", 0.2)
    with serving_script() as server:
        server.model.says(*[Text("x" * 2**20)] * 32, trio.sleep_forever)
        with server.send("messages", messages=USER, stream=True) as stalled:
            stalled.recv(1)
            server.model.says(Text("Hello"))
            wait_until(lambda: server.post("chat/completions", messages=USER, n=8).is_success)


def test_max_batched_tokens_bounds_a_step(endless):
    """The count of computed tokens moves only between steps."""
    with serving(endless, "--max-batched-tokens", 101, "--threads", 1) as server:
        seen = set()
        with server.send("completions", prompt=[65] * 500_000):
            wait_until(
                lambda: seen.add(server.health()["scheduler"]["computed_tokens"]) or len(seen) > 3
            )
    assert {count % 101 for count in seen} == {0}


def test_memory_overrides_what_is_available(endless):
    done = hi_local("serve", endless, "--port", 0, "--memory", "0.0001")
    assert_one_error_line(done, r"but only 0\.1 MB of memory is available")
    assert_one_error_line(hi_local("serve", endless, "--memory", "0"), "not a number of GB", 2)


def test_links_into_the_hubs_own_cache_keep_their_names(tmp_path):
    files = [write_llama(tmp_path / "whole.gguf"), *write_shards(tmp_path / "m.gguf")]
    for i, file in enumerate(files):
        file.symlink_to(file.rename(tmp_path / f"blob{i}"))
    with serving(files[0]) as server:
        assert server.health()["model"] == "whole"
    with tempfile.TemporaryDirectory(dir="/tmp") as runtime:
        env = os.environ | {"XDG_RUNTIME_DIR": runtime, "HI_LOCAL_API_KEY": ""}
        trio.run(Engine(files[1], env).ensure_running)
        assert files[1].name in hi_local("stop", env=env).stderr


def test_stop_ends_a_shared_engine_in_mid_reply_without_a_drain(endless):
    with tempfile.TemporaryDirectory(dir="/tmp") as runtime:  # a socket's path must be short
        env = os.environ | {"XDG_RUNTIME_DIR": runtime, "HI_LOCAL_API_KEY": ""}
        engine = Engine(endless, env)
        trio.run(engine.ensure_running)
        transport = httpx.HTTPTransport(uds=str(engine.socket), verify=False)
        url, body = "http://localhost/v1/chat/completions", {"messages": USER, "stream": True}
        with httpx.Client(transport=transport, timeout=120) as http, ThreadPoolExecutor() as pool:
            reply = pool.submit(http.post, url, json=body)
            try:
                wait_until(
                    lambda: http.get("http://localhost/health").json()["scheduler"]["running"]
                )
            finally:
                assert hi_local("stop", env=env).returncode == 0
        assert "shut down" in events_in(reply.result())[-1]["error"]["message"]
        assert not engine.socket.exists()
        assert "finishing" not in engine.socket.with_suffix(".log").read_text()
