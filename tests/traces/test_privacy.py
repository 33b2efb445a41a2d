"""Who can read a trace, what is never in it, and what `forget` takes out."""

import json
import stat
import zlib

import pytest
from cli.commands import refusal, run
from histories import History
from runs.scenes import client_of
from traces.scenes import URL, ask, poster, traced, turns_in

from contextkeel import Fallback, Keel
from contextkeel.testing import Fault
from contextkeel.traces import stored

KEY = "sk-made-up/0123456789+abc="


def all_bytes(folder):
    files = [file.read_bytes() for file in folder.iterdir()]
    bodies = [frame for data in files for frame, _ in stored.frames_in(data) if isinstance(frame, stored.Body)]
    return b"".join([*files, *(zlib.decompress(body.deflated) for body in bodies if body.deflated)]).replace(b"\0", b"")


@pytest.mark.parametrize("exists", [False, True])
def test_only_its_owner_can_read_it(tmp_path, exists):
    folder = tmp_path / "trace"
    if exists:
        folder.mkdir(0o755)
    traced(folder).fit(ask("Hello"))
    assert len(turns_in(folder)) == 1
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        (URL, {"authorization": f"Bearer {KEY}"}),
        (URL, {"x-goog-api-key": KEY}),
        (f"{URL}?key={KEY}", {}),
        (URL.replace("//", "//me:sk-made-up%2F0123456789+abc=@"), {}),
    ],
)
def test_a_key_is_not_kept_though_the_error_and_the_conversation_quote_it(tmp_path, provider, url, headers):
    provider.faults = [Fault(status=401, kind="auth", message=f"Incorrect API key provided: {KEY}")]
    post = poster(traced(tmp_path), provider)
    assert KEY in post(ask("Hello"), url, **headers).text
    post(History().user("Go.").step("env", {}, f"KEY={KEY}\nHOME=/").request, url, **headers)
    plain, quoting = turns_in(tmp_path)
    assert (plain.is_masked, quoting.is_masked, quoting.view.is_masked, plain.url) == (False, True, True, URL)
    assert json.loads(quoting.body)["messages"][-1]["content"] == f"KEY={'*' * len(KEY)}\nHOME=/"
    assert b"0123456789" not in all_bytes(tmp_path) and KEY in provider.requests[1].text


def test_a_fallbacks_key_is_masked_before_it_is_ever_used(tmp_path):
    traced(tmp_path, fallbacks=[Fallback("spare", api_key=KEY)]).fit(ask(f"Is {KEY} valid?"))
    assert turns_in(tmp_path)[0].is_masked and b"0123456789" not in all_bytes(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "fields",
    [
        {"mcp_servers": [{"type": "url", "url": "https://mcp.test", "name": "a", "authorization_token": KEY}]},
        {"tools": [{"type": "mcp", "server_url": "https://mcp.test", "authorization": "t0123456789"}]},
        {"tools": [{"type": "mcp", "headers": {"X-Team": f"Bearer {KEY}"}}]},
        {"tools": [{"type": "mcp", "server_url": f"https://mcp.test/sse?api_key={KEY}"}]},
        {"api_key": KEY},
    ],
)
def test_tokens_in_a_body_are_masked(tmp_path, provider, fields, encoding):
    text = json.dumps({**ask("Hello"), **fields}).replace("/", "\\/").replace("+", "\\u002B")
    poster(traced(tmp_path), provider)(text.encode(encoding))
    (turn,) = turns_in(tmp_path)
    assert turn.is_masked and json.loads(turn.body)["messages"] == ask("Hello")["messages"]
    assert b"0123456789" not in all_bytes(tmp_path) and b"Hello" in all_bytes(tmp_path)


def test_what_only_looks_like_a_key_stays(tmp_path, provider):
    schema = {"type": "object", "properties": {"headers": {"type": "object", "description": "What to send along"}}}
    request = History(prompt_cache_key="conversation-0123456789").user("Run ollama.").request
    request["tools"] = [{"type": "function", "function": {"name": "fetch", "parameters": schema}}]
    poster(traced(tmp_path), provider)(request, authorization="Bearer ollama")
    assert turns_in(tmp_path)[0].body == provider.requests[0].raw


@pytest.mark.parametrize("by_command", [False, True])
def test_forget_clears_one_tenant_and_no_other(tmp_path, by_command):
    def say(tenant, text):
        with keel.scope(tenant=tenant):
            keel.fit(History(system="A prompt that all of them share. " * 9).user(text).request)

    keel = traced(tmp_path)
    for tenant in ("../甲", "../甲2", ""):
        say(tenant, "private matter" if tenant == "../甲" else "other matter")
    if by_command:
        assert "1 file(s)" in run("forget", "../甲", "--trace", tmp_path).out
    else:
        assert keel.forget("../甲").trace_files == 1
    assert [(turn.tenant, b"other matter" in turn.body) for turn in turns_in(tmp_path)] == [
        ("../甲2", True),
        ("", True),
    ]
    assert b"private matter" not in all_bytes(tmp_path)
    say("../甲", "new matter")
    assert b"A prompt that all" in turns_in(tmp_path)[-1].body and b"private matter" not in all_bytes(tmp_path)


def test_a_runs_requests_are_its_tenants_though_another_keel_wrapped_the_client(tmp_path, provider):
    keel = Keel(store=tmp_path / "runs.db", trace=(folder := tmp_path / "trace"))
    client = Keel(trace=folder).wrap(client_of(provider))
    with keel.run("chat", tenant="li") as run:
        run.complete(client, model="m", prompt="A private matter.")
    assert keel.forget("li").trace_files == 1 and not list(folder.iterdir())


def test_forget_does_not_pass_over_a_mistyped_folder(tmp_path):
    assert "no trace at" in refusal("forget", "acme", "--trace", tmp_path / "typo")
