"""Set CONTEXTKEEL_TEST_OLLAMA_URL to the root of an Ollama that was started with OLLAMA_CONTEXT_LENGTH=1024."""

import json
import os
from contextlib import closing, nullcontext

import httpx2
import pytest
from ollama_talk import OllamaTalk
from proxy.serving import in_thread
from recovery.talking import Talk
from transport.test_against_a_real_server import MODEL, TURNS, streamed_text

from contextkeel.recovery.clock import Clock
from contextkeel.traces.reading import read_trace

URL = os.environ.get("CONTEXTKEEL_TEST_OLLAMA_URL", "")
pytestmark = [pytest.mark.real_ollama, pytest.mark.timeout(900)]


def would_be_truncated(body):
    """Ollama's own route can show the prompt that it would give the model, with and without dropping messages."""
    asked = {"model": MODEL, "messages": body["messages"], "stream": False, "_debug_render_only": True}
    kept, whole = (
        httpx2.post(f"{URL}/api/chat", json=asked | {"truncate": may}, timeout=300).json()["_debug_info"]
        for may in (True, False)
    )
    return kept != whole


@pytest.mark.parametrize("language", TURNS)
def test_no_turn_is_silently_truncated(language, stream):
    sent, history = [], []
    http = httpx2.Client(event_hooks={"request": [sent.append]})
    talk = Talk("chat", URL, client_options={"http_client": http}, summarizer="same")
    for turn in range(7):
        history.append({"role": "user", "content": TURNS[language].format(n=turn + 100)})
        text = streamed_text(talk, history) if stream else talk.ask(history, model=MODEL, cap=16).text
        history.append({"role": "assistant", "content": text})
    bodies = [json.loads(request.content) for request in sent if request.method == "POST"]
    assert would_be_truncated({"messages": history[:-1]})
    assert [number for number, body in enumerate(bodies) if would_be_truncated(body)] == []
    assert talk.events_of("cut") and not talk.events_of("input_truncated")
    talk.close()


@pytest.mark.parametrize("language", TURNS)
@pytest.mark.parametrize("way", ["wrap", "proxy"])
def test_its_own_client_needs_no_settings(language, way, tmp_path):
    history, read, watching = [], [], {"summarizer": "same", "clock": Clock(), "trace": str(tmp_path)}
    with (
        in_thread(URL, **watching) if way == "proxy" else nullcontext(URL) as url,
        closing(OllamaTalk(url, is_wrapped=way == "wrap", **watching)) as talk,
    ):
        for turn in range(16):
            history.append({"role": "user", "content": TURNS[language].format(n=turn + 100)})
            answer = talk.ask(history, model=MODEL, stream=turn % 2 == 1, options={"num_predict": 8})
            history.append({"role": "assistant", "content": answer.content})
            read.append(talk.pieces[-1].prompt_eval_count)
            assert answer.content
    assert 16 * (read[1] - read[0]) > 3 * 1024 and max(read) < 1024
    assert would_be_truncated({"messages": history[:-1]})
    turns = [turn for conversation in read_trace(tmp_path) for turn in conversation.turns]
    answered = [call for turn in turns for call in turn.calls if call.purpose != "look-up" and call.status == 200]
    assert len(turns) == 16 <= len(answered)
    assert not any(would_be_truncated(json.loads(call.body)) for call in answered)
