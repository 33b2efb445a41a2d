"""Metrics, shutdown, workers, restarts and replicas."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from proxy.serving import HELLO, PATHS, Process, cuts_among, in_thread, metric, plain_talk, raw_request
from recovery.talking import SDK_ERRORS, SIXTY_WORDS, STATUS_ERRORS, chat_history
from servers import server, until

from contextkeel.recovery.clock import InstantClock
from contextkeel.testing import Fault

CHAT = PATHS["chat"]


def turn(number):
    return {"role": "user", "content": " ".join(f"item{number}x{n}" for n in range(25))}


def is_listening(url):
    try:
        with raw_request(url, "GET /health"):
            return True
    except ConnectionError:
        return False


def test_metrics_count_requests_events_and_tokens(start, http, provider):
    url, provider.faults = start(budget=1000), [Fault.overloaded(), None, Fault.auth()]
    for body in ({**HELLO, "messages": chat_history(10)}, HELLO):
        http.post(url + CHAT, json=body)
    http.get(f"{url}/v1/models")
    assert http.get(f"{url}/health").json() == {"status": "ok"}
    kinds = [("chat", "200"), ("chat", "401"), ("other", "200")]
    assert [metric(url, "requests_total", format=format, status=status) for format, status in kinds] == [1, 1, 1]
    assert metric(url, "requests_total") == metric(url, "request_seconds_count") == 3
    assert metric(url, "events_total", kind="retry", cause="overloaded") == metric(url, "events_total", kind="cut") == 1
    assert metric(url, "tokens_total", purpose="reply", type="input") == provider.requests[1].tokens
    assert metric(url, "cut_tokens_total") > 2000


def test_an_unexpected_exception_is_a_500_that_does_not_quote_it(connect):
    class Broken(InstantClock):
        def now(self):
            raise RuntimeError("sk-secret")

    with pytest.raises(STATUS_ERRORS, match="contextkeel failed: RuntimeError") as caught:
        connect(clock=Broken()).ask()
    assert caught.value.status_code == 500 and "secret" not in caught.value.response.text


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_request_that_outlasts_the_shutdown_ends_in_an_error(upstream, provider, format, stream):
    provider.replies, provider.faults = [SIXTY_WORDS], [Fault.stall(after_events=12)]
    with ThreadPoolExecutor(1) as client, in_thread(upstream, shutdown_s=0.01) as url:
        talk = plain_talk(format, url, max_retries=0)
        asking = client.submit(talk.ask, stream=stream)
        until(lambda: talk.deltas if stream else provider.requests, "the reply to begin")
    with pytest.raises(SDK_ERRORS, match="shutting down"):
        asking.result()


@pytest.mark.parametrize(("workers", "number"), [(1, signal.SIGINT), (2, signal.SIGTERM)])
def test_a_signal_closes_the_door_and_lets_a_stream_finish(upstream, provider, workers, number):
    provider.replies, provider.faults = [SIXTY_WORDS], [Fault.stall(after_events=12)]
    with Process(upstream, "--workers", workers) as proxy, ThreadPoolExecutor(1) as client:
        talk = plain_talk("chat", proxy.url)
        asking = client.submit(talk.ask, stream=True)
        until(lambda: talk.deltas, "the reply to begin")
        proxy.process.send_signal(number)
        until(lambda: not is_listening(proxy.url), "the port to close")
        provider.release()
        assert (asking.result().text, proxy.wait()) == (SIXTY_WORDS, 0)
    assert proxy.log == [f"contextkeel listening on {proxy.url}"]


def test_a_second_ctrl_c_ends_the_workers_without_waiting(upstream, provider, tmp_path):
    provider.faults, env = [Fault.stall()], {"CONTEXTKEEL_SHUTDOWN_S": "3600", "TMPDIR": str(tmp_path)}
    with (
        Process(upstream, "--workers", 2, env=env) as proxy,
        raw_request(proxy.url, f"POST {CHAT}", body=json.dumps(HELLO).encode()) as connection,
    ):
        until(lambda: provider.requests, "the request")
        proxy.process.send_signal(signal.SIGINT)
        until(lambda: not is_listening(proxy.url), "the port to close")
        proxy.process.send_signal(signal.SIGINT)
        assert (connection.read(), proxy.wait()) == (b"", 0)
    assert not list(tmp_path.iterdir())


def test_workers_add_up_their_metrics_are_replaced_and_end_with_their_parent(upstream, provider, tmp_path):
    def workers():
        found = subprocess.run(["pgrep", "-P", str(proxy.process.pid), "-f", "spawn_main"], capture_output=True)
        return [*map(int, found.stdout.split())]

    def with_frozen(worker, action):
        os.kill(worker, signal.SIGSTOP)
        try:
            return action()
        finally:
            os.kill(worker, signal.SIGCONT)

    def wait_for_count(requests):
        """A worker counts a request after it has sent the reply."""
        until(lambda: metric(proxy.url, "requests_total") >= requests, "the requests to be counted")

    options = "--workers", 2, "--budget", 1000, "--no-summary", "--store", tmp_path / "store"
    with Process(upstream, *options, env={"TMPDIR": str(tmp_path)}) as proxy:
        first, second = workers()
        for worker in (first, second):
            with_frozen(worker, lambda: plain_talk("chat", proxy.url).ask(chat_history(10)))
        assert provider.requests[0].raw == provider.requests[1].raw
        wait_for_count(2)
        assert (metric(proxy.url, "requests_total"), metric(proxy.url, "events_total", kind="cut")) == (2, 1)

        provider.faults = [Fault.stall()]
        with ExitStack() as stack:
            stalled = raw_request(proxy.url, f"POST {CHAT}", body=json.dumps(HELLO).encode())
            with_frozen(second, lambda: (stack.enter_context(stalled), until(lambda: not provider.faults, "the stall")))
            assert metric(proxy.url, "requests_in_flight") == 1
            os.kill(first, signal.SIGKILL)
            until(lambda: len({*workers()} - {first}) == 2, "a new worker")
        assert with_frozen(second, lambda: plain_talk("chat", proxy.url).ask().text) == "OK."
        wait_for_count(3)
        assert (metric(proxy.url, "requests_total"), metric(proxy.url, "requests_in_flight")) == (3, 0)
        assert proxy.lines(f"worker {first} ended")

        proxy.process.kill()
        proxy.wait()
        assert not is_listening(proxy.url)


def test_each_of_100_turns_extends_the_last_between_rare_cuts_and_across_a_restart(upstream, provider, http, tmp_path):
    history, cuts, written = [], 0, iter(range(1, 100))
    settings = {"budget": 4000, "summarizer": lambda prompt: "The user lists items" + "!" * next(written)}
    for turns in (range(60), range(60, 100)):
        with in_thread(upstream, store=str(tmp_path / "store"), **settings) as url:
            for number in turns:
                history.append(turn(number))
                response = http.post(url + CHAT, json={**HELLO, "messages": history})
                assert number > 30 or provider.requests[-1].raw == response.request.content
                history.append(response.json()["choices"][0]["message"])
            cuts += metric(url, "events_total", kind="cut")
    assert cuts_among(provider.requests[59:61]) == 0 < cuts_among(provider.requests[:60])
    assert cuts_among(provider.requests) == cuts <= 8
    assert sum(sent.cached_tokens for sent in provider.requests) > 0.85 * sum(sent.tokens for sent in provider.requests)


@pytest.mark.parametrize("kind", ["postgres", "redis"])
def test_two_replicas_take_turns_and_one_is_killed_yet_each_request_extends_the_last(
    stack, upstream, provider, http, kind
):
    def is_for_notes(request):
        return "Reply with the notes alone" in request.text

    def replies():
        return [request for request in provider.requests if not is_for_notes(request)]

    def replica():
        started.append(stack.enter_context(Process(upstream, "--window", 3750, "--store", store)))
        return started[-1]

    # Notes differ at every call, so a replica that made its own cut would show.
    provider.replies = lambda request: "The user lists items" + "!" * request.number if is_for_notes(request) else "OK."
    store, started, history = stack.enter_context(server(kind)).empty_store(), [], []
    replicas = [replica(), replica()]
    for number in range(70):
        if len(started) == 2 and cuts_among(replies()) == 2:  # straight after the second cut
            replicas[number % 2].process.kill()
            replicas[number % 2], restart = replica(), number
        history.append(turn(number))
        response = http.post(replicas[number % 2].url + CHAT, json={**HELLO, "messages": history})
        history.append(response.json()["choices"][0]["message"])
    sent = replies()
    assert len(sent) == 70 and not provider.refused and "The user lists items!" in sent[-1].text
    assert 3 <= cuts_among(sent) <= 8 and len(provider.requests) - 70 <= cuts_among(sent) + 2
    assert cuts_among(sent[restart - 1 : restart + 2]) == 0
    assert not any(proxy.lines("store_failed") for proxy in started)
