import gzip
import json
import zlib

import pytest
from proxy.serving import HELLO, PATHS, Process, in_thread, plain_server, plain_talk, raw_request
from recovery.talking import STATUS_ERRORS, chat_history

from contextkeel import Fallback
from contextkeel.errors import SettingsError
from contextkeel.proxy.bodies import zstd
from contextkeel.testing import Fault, Provider

CHAT = PATHS["chat"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://shop.test"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "rebound.test:8787", "origin": "http://rebound.test:8787", "sec-fetch-site": "same-origin"}, 403),
        ({"host": "127.0.0.1.rebound.test"}, 403),
        ({"host": "localhost:8787", "origin": "http://localhost:8787", "sec-fetch-site": "same-origin"}, 200),
        ({"host": "[::1]:8787"}, 200),
        ({"sec-fetch-mode": "cors"}, 200),  # Node's fetch
    ],
    ids=str,
)
def test_a_web_page_of_another_origin_or_host_name_is_refused(start, http, provider, headers, status):
    url = start()
    statuses = {http.get(url + path, headers=headers).status_code for path in ("/v1/models", "/metrics", "/health")}
    assert statuses | {http.post(url + CHAT, json=HELLO, headers=headers).status_code} == {status}
    assert bool(provider.requests) == (status == 200)


def test_with_an_access_token_only_the_health_route_is_open(start, http, provider):
    url = start(access_token="open-sesame")
    for headers in ({}, {"x-contextkeel-token": "open-sesam"}, {"authorization": "Bearer é".encode()}):
        assert http.post(url + CHAT, json=HELLO, headers=headers).status_code == 401
        statuses = [http.get(url + path, headers=headers).status_code for path in ("/v1/models", "/metrics", "/health")]
        assert statuses == [401, 401, 200]
    assert not provider.requests


@pytest.mark.parametrize(
    "headers",
    [
        {"x-contextkeel-token": "open-sesame", "authorization": "Bearer own-key", "host": "keel.company.test"},
        {"authorization": "Bearer open-sesame"},
        {"x-api-key": "open-sesame", "x-contextkeel-token": "open-sesame"},
    ],
    ids=["its own header", "as the key", "as both"],
)
def test_the_access_token_never_goes_upstream(start, http, provider, headers):
    url = start(access_token="open-sesame")
    assert http.post(url + CHAT, json=HELLO, headers=headers).status_code == 200
    assert http.get(f"{url}/v1/models", headers=headers).status_code == 200
    assert http.get(f"{url}/metrics", headers=headers).status_code == 200
    for sent in provider.requests:
        assert "open-sesame" not in str(sent.headers)
        assert ("own-key" in str(sent.headers)) == ("own-key" in str(headers))


def test_a_redirect_is_followed_neither_by_the_proxy_nor_by_the_sdk_behind_it(start, stack, http, format):
    elsewhere = Provider()
    target = stack.enter_context(elsewhere.serve())

    def answer(handler):
        handler.rfile.read(int(handler.headers.get("content-length", 0)))
        handler.wfile.write(f"HTTP/1.1 307 Go\r\nlocation: {target}{CHAT}?s=1\r\ncontent-length: 0\r\n\r\n".encode())

    url, http.follow_redirects = start(stack.enter_context(plain_server(answer))), True
    talk = plain_talk(format, url, http_client=http)
    for call in (talk.ask, talk.client.models.list):
        with pytest.raises(STATUS_ERRORS, match=f"redirects .307. to {target}{CHAT}. ") as caught:
            call()
        assert caught.value.status_code == 502
    assert not elsewhere.requests


@pytest.mark.parametrize(
    ("start_line", "status"),
    [
        ("GET http://{other}/v1/models", 200),
        ("GET //{other}/v1/models", 200),
        ("GET /@{other}/v1/models", 200),
        ("GET /v1/../../admin", 400),
        ("GET /v1/%2e%2e/admin", 400),
        ("CONNECT {other}", 501),
    ],
)
def test_no_request_target_leads_away_from_the_upstream(start, stack, provider, start_line, status):
    elsewhere = Provider()
    other = stack.enter_context(elsewhere.serve()).removeprefix("http://")
    with raw_request(start(), start_line.format(other=other)) as connection:
        assert int(connection.readline().split()[1]) == status
    assert (provider.request_count, elsewhere.request_count) == (status == 200, 0)


@pytest.mark.parametrize("offer", ["websocket", "WebSocket", "h2c, websocket/13"])
@pytest.mark.parametrize("path", ["/v1/responses", "/v1/realtime"])
def test_a_websocket_is_told_to_use_http(start, http, provider, path, offer):
    url = start()
    response = http.get(url + path, headers={"connection": "keep-alive, Upgrade", "upgrade": offer})
    assert (response.status_code, response.headers["upgrade"], provider.request_count) == (426, "HTTP/1.1", 0)
    assert "WebSocket" in response.text
    assert http.post(url + CHAT, json=HELLO).status_code == 200


def test_an_optional_upgrade_is_passed_over(start, http):
    assert http.post(start() + CHAT, json=HELLO, headers={"connection": "upgrade", "upgrade": "h2c"}).status_code == 200


def test_a_cookie_goes_to_the_client_that_earned_it_and_to_no_other(start, http, provider, upstream):
    url = start(upstream.replace("127.0.0.1", "localhost"))  # a cookie jar would pass over a bare address
    provider.faults = [Fault(status=400, message="No.", headers={"set-cookie": "session=ann"})]
    assert http.post(url + CHAT, json=HELLO).headers["set-cookie"] == "session=ann"
    plain_talk("chat", url).ask()
    http.post(url + CHAT, json=HELLO)
    assert [sent.headers.get("cookie") for sent in provider.requests] == [None, None, "session=ann"]


def test_a_fallback_elsewhere_gets_only_its_own_key_and_cannot_set_a_cookie(start, stack, http, provider):
    seen, reply = [], b'{"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}'

    def answer(handler):
        seen.append(handler.path + str(handler.headers))
        handler.rfile.read(int(handler.headers["content-length"]))
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nset-cookie: a=b\r\ncontent-length: %d\r\n\r\n%b" % (len(reply), reply))

    provider.faults = [Fault.quota()]
    url = start(fallbacks=[Fallback("spare", stack.enter_context(plain_server(answer)), "spare-key")])
    secrets = {"authorization": "Bearer secret", "cookie": "c=secret", "x-gateway-key": "secret"}
    response = http.post(f"{url}{CHAT}?key=secret", json=HELLO, headers=secrets)
    assert response.content == reply and "set-cookie" not in response.headers
    assert "spare-key" in seen[0] and "secret" not in seen[0]


def test_keys_and_messages_stay_out_of_the_log_and_keys_out_of_the_store(http, provider, upstream, tmp_path):
    provider.faults = [Fault.reset(), Fault(status=401, message="Wrong key: sk-secret")]
    options = "--budget", 1000, "--no-summary", "--store", tmp_path / "store"
    with Process(upstream, *options, env={"CONTEXTKEEL_ACCESS_TOKEN": "token-secret"}) as proxy:
        headers = {"authorization": "Bearer sk-secret", "x-contextkeel-token": "token-secret"}
        body = {"model": "main\nINFO forged" + "x" * 5000, "messages": chat_history(10)}
        for path in (CHAT, CHAT, "/sk-secret/v2/chat"):
            http.post(f"{proxy.url}{path}?key=sk-secret", json=body, headers=headers)
        with raw_request(proxy.url, f"POST {CHAT}", {"authorization": "Bearer sk-secret\x01"}) as connection:
            assert b"400" in connection.readline()
        metrics = http.get(f"{proxy.url}/metrics", headers=headers).text
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"ask" in stored and b"secret" not in stored
    assert len(proxy.lines(" INFO cut ")) == len(proxy.lines(" INFO retry ")) == len(proxy.lines("gave_up")) == 1
    assert not proxy.lines("secret") and not proxy.lines("ask") and "secret" not in metrics and "main" not in metrics
    assert all(line[0].isdigit() and len(line) < 1100 for line in proxy.log[1:])


def test_a_body_that_is_declared_too_large_is_refused_before_it_is_sent(start, provider):
    headers = {"content-length": 10**10, "expect": "100-continue"}
    with raw_request(start(), f"POST {CHAT}", headers) as connection:
        assert b" 413 " in connection.readline()
    assert not provider.requests


def test_a_body_of_unknown_length_is_refused_once_it_passes_the_limit(start):
    with raw_request(start(max_body_bytes=2000), f"POST {CHAT}", {"transfer-encoding": "chunked"}) as connection:
        connection.write(b"1000\r\n" + b" " * 4096 + b"\r\n")
        connection.flush()
        assert b" 413 " in connection.readline()


def test_the_sdk_raises_the_refusal_of_a_large_body_with_the_limit(connect, provider):
    with pytest.raises(STATUS_ERRORS, match="limit of 2000 bytes") as caught:
        connect(max_body_bytes=2000).ask("word " * 500_000)
    assert caught.value.status_code == 413 and not provider.requests


@pytest.mark.parametrize(
    ("encoding", "pack"), {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}.items()
)
def test_the_limit_is_on_the_decompressed_size_and_half_a_body_is_named(start, http, provider, encoding, pack):
    url, body = start(max_body_bytes=50_000), json.dumps(HELLO).encode()

    def post(content):
        return http.post(url + CHAT, content=content, headers={"content-encoding": encoding})

    too_large = [post(pack(body.ljust(size))).status_code for size in (50_001, 10**7)]
    for broken in (post(pack(body)[:-6]), post(body)):
        assert broken.status_code == 400 and f"not whole {encoding} data" in broken.text
    assert too_large == [413, 413] and not provider.requests
    assert post(pack(body.ljust(50_000))).status_code == 200


@pytest.mark.parametrize(("levels", "status"), [(128, 200), (129, 400), (200_000, 400)])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_nesting_has_a_limit_that_brackets_in_text_do_not_count_against(start, http, levels, status, opening, closing):
    nested = opening * (levels - 2) + "[]" + closing * (levels - 2)
    body = json.dumps({**HELLO, "user": "[{" * 500})[:-1] + f', "extra": {nested}}}'
    response = http.post(start() + CHAT, content=body)
    assert response.status_code == status and ("128 levels" in response.text) == (status == 400)


@pytest.mark.parametrize("tenant", [b"x" * 201, b"a\tb", b"\xff"])
def test_a_tenants_name_that_is_too_long_or_not_text_is_refused(start, http, tenant):
    response = http.post(start() + CHAT, json=HELLO, headers={"x-contextkeel-tenant": tenant})
    assert response.status_code == 400 and "x-contextkeel-tenant" in response.text


def test_a_port_in_use_and_an_upstream_that_is_the_proxy_itself_are_named(start, upstream):
    taken = int(start().rpartition(":")[2])
    with pytest.raises(SettingsError, match=f"cannot listen .* {taken}: Address"), in_thread(upstream, port=taken):
        pass
    with pytest.raises(SettingsError, match="own port"), in_thread(f"http://localhost:{taken}/v1", port=taken):
        pass


@pytest.mark.parametrize(("as_text", "status"), [(False, 413), (True, 200)])
def test_millions_of_values_are_refused_unless_they_are_text(start, http, as_text, status):
    values = ["\\", '"', *[0] * 2_000_000]
    response = http.post(start() + CHAT, json={**HELLO, "extra": json.dumps(values) if as_text else values})
    assert response.status_code == status and ("2000000 values" in response.text) == (status == 413)
