"""What the proxy need not change, it does not change."""

import gzip
import json
import threading
import zlib

import httpx2
import pytest
from proxy.serving import HELLO, PATHS, metric, plain_server, plain_talk, raw_request
from recovery.talking import chat_history
from servers import free_port, until

from contextkeel.proxy.bodies import zstd
from contextkeel.proxy.upstream import outbound_proxy
from contextkeel.testing import Fault

LONG = json.dumps({"model": "main", "messages": chat_history(10)}).encode()


def test_a_request_within_its_budget_goes_out_byte_for_byte_with_its_query_and_headers(start, http, provider, format):
    url = start(budget=5000)
    body = json.dumps(plain_talk(format, url).request("退款 \ud83d", next_years_field={"a": 1.50}), indent=3).encode()
    headers = {"anthropic-beta": "one,two", "x-custom": "yes", "authorization": "Bearer k", "content-type": "a/json"}
    hop = {"connection": "x-for-this-hop", "x-for-this-hop": "1", "x-contextkeel-tenant": "acme"}
    response = http.post(f"{url}{PATHS[format]}?beta=true&q=a%2Fb+c&q=%7E", content=body, headers=headers | hop)
    (sent,) = provider.requests
    assert (response.status_code, sent.raw, sent.query) == (200, body, "beta=true&q=a%2Fb+c&q=%7E")
    assert headers.items() <= sent.headers.items() and not hop.keys() & sent.headers.keys()


@pytest.mark.parametrize(
    ("base", "asked", "sent"),
    [
        ("", "/v1/models", "/v1/models?"),
        ("/v1", "/v1/chat/completions", "/v1/chat/completions?"),
        ("/v1/", "/chat/completions", "/v1/chat/completions?"),
        ("/v1", "/v1beta/models", "/v1/v1beta/models?"),
        ("/api/paas/v4", "/v1/chat/completions", "/api/paas/v4/chat/completions?"),
        ("/v1beta/openai/", "/v1/chat/completions", "/v1beta/openai/chat/completions?"),
        ("/v1/account/gateway/openai", "/v1/models", "/v1/account/gateway/openai/models?"),
        ("/v1/account/gateway/anthropic", "/v1/messages", "/v1/account/gateway/anthropic/v1/messages?"),
        ("/v1", "/v1/messages", "/v1/messages?"),
        ("/anthropic", "/v1/messages", "/anthropic/v1/messages?"),
        ("/openai?api-version=1", "/files/a%2Fb?x=1", "/openai/files/a%2Fb?api-version=1&x=1"),
    ],
)
def test_the_path_is_appended_to_the_upstreams_with_one_version(start, http, provider, upstream, base, asked, sent):
    http.post(start(upstream + base) + asked, json=HELLO)
    assert [f"{request.path}?{request.query}" for request in provider.requests] == [sent]


@pytest.mark.parametrize("shadow", [False, True], ids=["read by us", "passed on"])
def test_a_gzip_reply_has_headers_that_match_its_bytes(start, http, provider, shadow):
    provider.faults = [Fault(gzip=True)]
    with http.stream("POST", start(shadow=shadow) + PATHS["chat"], json=HELLO) as response:
        raw = b"".join(response.iter_raw())
    assert response.headers.get("content-encoding") == ("gzip" if shadow else None)
    assert int(response.headers["content-length"]) == len(raw)
    assert json.loads(gzip.decompress(raw) if shadow else raw)["choices"][0]["message"]["content"] == "OK."


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("gzip", gzip.compress(LONG)),
        ("GZIP", gzip.compress(LONG[:99]) + gzip.compress(LONG[99:])),
        ("deflate", zlib.compress(LONG)),
        ("deflate", zlib.compress(LONG, wbits=-15)),
        ("zstd", zstd.compress(LONG)),
        ("identity", LONG),
    ],
    ids=["gzip", "two gzip members", "deflate", "bare deflate", "zstd", "identity"],
)
def test_a_compressed_request_is_read_and_fitted(start, http, provider, encoding, body):
    response = http.post(start(budget=1000) + PATHS["chat"], content=body, headers={"content-encoding": encoding})
    (sent,) = provider.requests
    assert response.status_code == 200 and 0 < sent.tokens <= 1000 and "content-encoding" not in sent.headers


def test_a_request_in_an_unknown_encoding_passes_as_it_is_with_a_warning(start, http, provider, caplog):
    http.post(start() + PATHS["chat"], content=b"\x1b\x02", headers={"content-encoding": "br"})
    (sent,) = provider.requests
    assert (sent.raw, sent.headers["content-encoding"]) == (b"\x1b\x02", "br") and "unprotected" in caplog.text


@pytest.mark.parametrize("body", [b"", b"{not json", b"[1]", b"\xff\xfe\x00", b'{"messages": 5, "model": []}'])
def test_a_body_that_cannot_be_read_gets_the_providers_own_refusal(start, http, provider, body):
    response = http.post(start() + PATHS["chat"], content=body)
    assert response.status_code == 400 and [request.raw for request in provider.requests] == [body]


def test_a_count_of_tokens_is_of_the_whole_history(start, provider):
    client = plain_talk("anthropic", start(budget=1000)).client
    assert client.messages.count_tokens(model="main", messages=chat_history(10)).input_tokens > 3000
    assert provider.requests[0].body["messages"] == chat_history(10)


def test_other_routes_stream_both_ways_and_have_no_limit_of_size(start, stack, http):
    has_first, client_has_first, size = threading.Event(), threading.Event(), 300_000

    def answer(handler):
        first = handler.rfile.read(5)
        has_first.set()
        rest = handler.rfile.read(size)
        handler.wfile.write(b"HTTP/1.1 201 Created\r\nx-two: a\r\nx-two: b\r\nconnection: close\r\n\r\n" + first)
        client_has_first.wait(60)
        handler.wfile.write(rest)
        handler.close_connection = True

    def upload():
        yield b"first"
        assert has_first.wait(60)
        yield b"x" * size

    url = start(stack.enter_context(plain_server(answer)), max_body_bytes=1024)
    with http.stream("PUT", f"{url}/v1/files", content=upload(), headers={"content-length": str(size + 5)}) as response:
        chunks = response.iter_raw()
        assert (response.status_code, response.headers.get_list("x-two"), next(chunks)) == (201, ["a", "b"], b"first")
        client_has_first.set()
        assert b"".join(chunks) == b"x" * size


def test_an_upload_of_unknown_length_and_requests_without_a_body_pass(start, http, provider):
    url = start()
    http.post(f"{url}/v1/files", content=iter([b"one", b"two"]))
    http.delete(f"{url}/v1/files/1")
    assert http.get(f"{url}/v1/models").json()["object"] == "list"
    assert [(sent.method, sent.raw) for sent in provider.requests] == [
        ("POST", b"onetwo"),
        ("DELETE", b""),
        ("GET", b""),
    ]


def test_a_download_that_breaks_off_does_not_pass_as_whole(start, stack, http):
    def answer(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n")
        has_half.wait(60)
        handler.close_connection = True

    has_half, url = threading.Event(), start(stack.enter_context(plain_server(answer)))
    with http.stream("GET", f"{url}/v1/files/1/content") as response, pytest.raises(httpx2.TransportError):
        for _ in response.iter_raw():
            has_half.set()


def test_another_route_of_an_upstream_that_is_down_may_be_retried_by_the_client(start, http):
    url = start(f"http://127.0.0.1:{free_port()}")
    response = http.get(f"{url}/v1/models", headers={"anthropic-version": "2023-06-01"})
    assert (response.status_code, response.headers["x-should-retry"], response.json()["type"]) == (502, "true", "error")


def test_a_chat_route_that_is_not_protected_gets_one_warning(start, http, provider, caplog):
    url = start()
    for path in ("/v2/chat", "/v2/chat", "/v1/embeddings", "/v2/chat"):
        http.post(url + path, json=HELLO)
    assert provider.request_count == 4
    assert [("/chat" in line, "unprotected" in line) for line in caplog.messages] == [(True, True)]


def test_a_conversation_on_an_unknown_route_gets_a_warning(start, http, caplog):
    http.post(start() + "/v1/text/generation", json=HELLO)
    assert ["/generation pass through unprotected" in line for line in caplog.messages] == [True]


@pytest.mark.parametrize("path", [PATHS["chat"], "/v1/files"])
def test_a_client_that_waits_for_leave_to_send_its_body_gets_it(start, provider, path):
    body = json.dumps(HELLO).encode()
    with raw_request(start(), f"POST {path}", {"expect": "100-continue", "content-length": len(body)}) as connection:
        assert connection.readline() == b"HTTP/1.1 100 Continue\r\n"
        connection.write(body)
        connection.flush()
        assert until(lambda: provider.requests, "the request")[0].raw == body


def test_an_offer_of_http2_as_java_makes_it_is_passed_over(start, http, provider):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAEAAEAA"}
    assert http.post(start() + PATHS["chat"], json=HELLO, headers=offer).status_code == 200
    assert provider.requests[0].body == HELLO and "upgrade" not in provider.requests[0].headers


def test_one_connection_to_the_upstream_serves_request_after_request(start, stack, http):
    ports, reply = set(), b'{"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}'

    def answer(handler):
        ports.add(handler.client_address[1])
        handler.rfile.read(int(handler.headers["content-length"]))
        handler.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(reply), reply))

    url = start(stack.enter_context(plain_server(answer)))
    assert all(http.post(url + path, json=HELLO).content == reply for path in [PATHS["chat"], "/other"] * 2)
    assert len(ports) == 1


def test_a_companys_outbound_proxy_is_chosen_for_remote_hosts_only(monkeypatch):
    for name, value in {"https_proxy": "gate.test:3128", "no_proxy": "inside.test"}.items():
        monkeypatch.setenv(name, value)
    chosen = [outbound_proxy("https", host) for host in ("outside.test", "llm.inside.test", "127.0.0.1")]
    assert chosen == ["http://gate.test:3128", None, None]


def test_shadow_mode_reports_a_cut_and_changes_nothing(start, http, provider, caplog, tmp_path):
    caplog.set_level("INFO", "contextkeel.proxy")
    url = start(shadow=True, budget=1000, summarizer="same", store=str(tmp_path / "store"))
    provider.faults, packed = [None, Fault.overloaded()], gzip.compress(LONG)
    assert http.post(url + PATHS["chat"], content=LONG).status_code == 200
    failed = http.post(url + PATHS["chat"], content=LONG)
    assert failed.status_code == 503 and not any(name.startswith("x-") for name in failed.headers)
    http.post(url + PATHS["chat"], content=packed, headers={"content-encoding": "gzip", "x-api-key": "another"})
    until(lambda: metric(url, "events_total", kind="would_cut") == 2, "one cut for each of two keys")
    assert [request.raw for request in provider.requests] == [LONG, LONG, packed]
    assert "would_cut model='main' tokens_before=" in caplog.text and not list(tmp_path.iterdir())
    assert metric(url, "events_total", kind="cut") == 0


def test_shadow_mode_passes_on_what_would_be_refused_and_says_so(start, http, provider):
    url = start(shadow=True, window=300)
    http.post(
        url + PATHS["chat"],
        json={**HELLO, "messages": [{"role": "system", "content": "Obey. " * 900}, *HELLO["messages"]]},
    )
    http.post(url + PATHS["chat"], content=b"[" * 200 + b"]" * 200)
    until(lambda: metric(url, "events_total", kind="would_refuse", cause="too_deep"), "the report")
    assert (metric(url, "events_total", kind="would_not_fit"), provider.request_count) == (1, 2)


@pytest.mark.parametrize(
    ("method", "status", "length"), [("HEAD", 200, "900"), ("DELETE", 204, None), ("GET", 304, None)]
)
def test_a_response_without_a_body_passes(start, stack, http, method, status, length):
    head = f"HTTP/1.1 {status} -\r\n" + (f"content-length: {length}\r\n" if length else "") + "\r\n"
    url = start(stack.enter_context(plain_server(lambda handler: handler.wfile.write(head.encode()))))
    for response in (http.request(method, f"{url}/v1/files/1") for _ in range(2)):
        assert (response.status_code, response.headers.get("content-length")) == (status, length)
