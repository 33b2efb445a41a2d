import pytest
from histories import History, filler, items_of, record_of
from notes.scene import NOTES, PROMPT, Scene, is_for_notes
from recovery.talking import tool_result

from contextkeel import Fallback, Keel
from contextkeel.testing import Call, Fault, Reply

WEB_SEARCH = {
    "chat": {"web_search_options": {}},
    "anthropic": {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
    "responses": {"tools": [{"type": "web_search"}]},
}


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_each_cut_asks_the_same_model_once_on_its_cached_prefix(scene, is_async):
    scene.is_async = is_async
    scene.connect()
    for cut in (1, 2, 3):
        assert NOTES in record_of(scene.work_until_cut().body)
        assert len(scene.asked) == cut
    for request in scene.asked:
        assert request.model == "m" and request.body["tools"][:1] == scene.history.fields["tools"]
        assert request.tokens - request.cached_tokens < 400 and request.cached_tokens > 1800
    assert not scene.provider.refused


def test_the_default_prompt_needs_no_setting(scene):
    scene.provider.replies = lambda request: NOTES if request.stream else "Done."
    scene.connect()
    scene.talk.client = Keel(window=4000).wrap(scene.talk.bare)
    scene.history.work(40)
    assert NOTES in scene.send().text and PROMPT not in scene.provider.requests[0].text


def test_signed_reasoning_in_the_prefix_stays_valid_and_has_room(scene):
    thinking = {
        "chat": {},
        "anthropic": {"cap": 1100, "thinking": {"type": "enabled", "budget_tokens": 1024}},
        "responses": {"store": False, "include": ["reasoning.encrypted_content"], "reasoning": {"effort": "low"}},
    }[scene.format]
    step = Reply(reasoning="Let me see.", calls=[Call("write")])
    scene.provider.window, scene.provider.require_reasoning_content = 8000, True
    scene.provider.replies = lambda request: NOTES if is_for_notes(request) else step
    talk, history = scene.connect(window=8000).talk, scene.history.items
    while len(scene.events("cut")) < 2:
        heard = talk.ask(history, tools=True, **thinking)
        history += [*heard.messages, tool_result(scene.format, heard.calls[0][0], filler(500, len(history)))]
        talk.settle()
    assert NOTES in scene.replies[-1].text and not scene.provider.refused
    assert [request.cached_tokens > 0.75 * request.tokens for request in scene.asked] == [True, True]


def test_another_model_reads_a_transcript_without_tools_or_media(scene):
    scene.history.fields["user"] = "customer-7"
    scene.provider.window = {"m": 4000, "small": 50_000}
    assert NOTES in scene.connect(summarizer="small").work_until_cut().text
    (asked,) = scene.asked
    assert asked.model == "small" and "tools" not in asked.body and len(items_of(asked.body)) == 1
    assert "user: Send order W-20931 to Oslo." in asked.text and asked.body["user"] == "customer-7"


def test_a_function_is_given_the_earlier_notes_and_only_what_is_new(scene):
    prompts = []
    scene.connect(summarizer=lambda prompt: prompts.append(prompt) or NOTES)
    scene.work_until_cut()
    assert NOTES in scene.work_until_cut().text and not scene.asked
    assert ["W-20931" in prompt for prompt in prompts] == [True, False]
    assert [NOTES in prompt for prompt in prompts] == [False, True]


def test_a_function_may_use_the_wrapped_client_itself(scene):
    scene.connect(summarizer=lambda prompt: scene.talk.ask(prompt).text)
    assert NOTES in scene.work_until_cut().text


@pytest.mark.parametrize(
    "settings", [{"summarizer": None}, {"strategy": "truncate"}, {"strategy": "anchor"}, {"strategy": "score"}], ids=str
)
def test_no_call_is_made_when_notes_are_off_or_the_strategy_has_none(scene, settings):
    scene.connect(**settings).work_until_cut()
    assert scene.provider.requests == scene.replies and not scene.events("notes_failed")


def test_fit_calls_only_a_function_that_it_was_given(scene):
    request, events = scene.history.work(60).request, []
    for summarizer in ("same", "small"):
        assert "notes" not in record_of(
            Keel(budget=2000, summarizer=summarizer, on_event=events.append).fit(request).request
        )
    assert [event.kind for event in events] == ["cut", "cut"]
    assert NOTES in record_of(Keel(budget=2000, summarizer=lambda prompt: NOTES).fit(request).request)


def test_the_summary_strategy_sends_notes_and_the_last_rounds_alone(scene):
    scene.history = History(scene.format).user("Hello.").say("Your code is K-77123.").user("Go on.").chatter(50)
    sent = scene.connect(strategy="summary").send()
    assert NOTES in sent.text and "K-77123" not in sent.text
    assert items_of(sent.body)[-9:] == scene.history.items[-9:] and len(record_of(sent.body)) < 300


def test_excerpts_prefer_what_the_notes_left_out(scene):
    codes = [f"QX-{7000 + n}" for n in range(200)]
    for code in codes:
        scene.history.step("read", {}, f"Parcel {code} {filler(12)}")
    bare = record_of(scene.connect(summarizer=None, recall=False).send().body)
    noted = [code for code in codes if code in bare][:12]
    scene.notes = [" ".join(noted)]
    record = record_of(scene.connect(notes={"window": 4000}, recall=False).send().body)
    assert [record.count(code) for code in noted] == [1] * 12 and sum(code in record for code in codes) > 12 + 3


def test_events_report_the_notes_own_tokens(scene):
    scene.connect().work_until_cut()
    (event,), (asked,) = scene.events("notes"), scene.asked
    (usage,) = [event for event in scene.events("usage") if event["purpose"] == "notes"]
    assert (usage["input_tokens"], usage["cached_tokens"]) == (asked.tokens, asked.cached_tokens)
    assert event["calls"] == 1 and event["tokens"] == event["output_tokens"] == usage["output_tokens"]
    assert event["input_tokens"] == pytest.approx(asked.tokens, rel=0.05) and "lamp" not in str(scene.talk.events)


def test_the_call_stores_nothing_and_asks_for_free_text(scene):
    schema = {"type": "json_schema", "name": "answer", "schema": {"type": "object"}}
    scene.history.fields |= {
        "chat": {"store": True, "n": 1, "stop": ["."], "response_format": {"type": "json_object"}},
        "anthropic": {"stop_sequences": ["."], "output_config": {"effort": "low", "format": schema}},
        "responses": {"store": True, "text": {"format": schema, "verbosity": "low"}},
    }[scene.format]
    scene.connect().work_until_cut()
    body = scene.asked[0].body
    assert body.get("store", scene.format == "responses") is False
    assert not {"stop", "stop_sequences", "response_format"} & body.keys()
    # Effort and verbosity are part of the cached prefix.
    assert body.get("output_config", body.get("text")) in (None, {"effort": "low"}, {"verbosity": "low"})
    assert ("low" in str(body.get("output_config", body.get("text")))) == (scene.format != "chat")


def test_a_tool_that_the_provider_runs_is_forbidden(scene):
    scene.history.fields |= WEB_SEARCH[scene.format]
    scene.connect().work_until_cut()
    assert scene.format == "chat" or scene.asked[0].body["tool_choice"] in ("none", {"type": "none"})
    assert "web_search_options" not in scene.asked[0].body


@pytest.mark.parametrize(
    ("format", "fields"),
    [
        ("anthropic", {"mcp_servers": [{"type": "url", "name": "shop", "url": "https://shop.test"}]}),
        ("anthropic", {"container": "container_1"}),
        ("responses", {"tools": [{"type": "mcp", "server_label": "shop", "server_url": "https://shop.test"}]}),
        ("responses", {"background": True}),
    ],
)
def test_a_request_that_can_act_on_the_server_is_never_replayed_for_notes(format, fields, stack):
    scene = Scene(format, stack)
    scene.history.fields |= fields
    assert NOTES in scene.connect().work_until_cut().text
    assert not any({"tools", *fields} & request.body.keys() for request in scene.asked)


@pytest.mark.parametrize(
    ("choice", "sent"),
    [
        (None, None),
        ({"type": "auto", "disable_parallel_tool_use": True}, {"type": "auto", "disable_parallel_tool_use": True}),
        ({"type": "any"}, {"type": "none"}),
    ],
)
def test_anthropics_tool_choice_stays_as_cached_unless_it_forces_a_call(choice, sent, stack):
    scene = Scene("anthropic", stack)
    scene.history.fields |= {"tool_choice": choice} if choice else {}
    scene.connect().work_until_cut()
    assert scene.asked[0].body.get("tool_choice") == sent


def test_a_model_that_calls_a_tool_instead_is_asked_again_without_tools(scene):
    scene.notes = lambda request: Reply("Reading on.", calls=[Call("read")]) if "tools" in request.body else NOTES
    sent = scene.connect().work_until_cut()
    assert NOTES in sent.text and "Reading on." not in sent.text


def test_the_moving_cache_mark_goes_on_the_question_so_that_the_cache_is_read(stack):
    scene = Scene("anthropic", stack)
    scene.history.work(11, words=220).say("More?")
    scene.history.user([{"type": "text", "text": filler(600), "cache_control": {"type": "ephemeral"}}])
    scene.connect().send()
    assert scene.asked[0].body["messages"][-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}


def test_notes_come_from_the_fallback_that_the_cut_is_for(scene):

    scene.provider.window = {"m": 100_000, "spare": 4000}
    scene.provider.faults = lambda request: Fault.quota() if request.model == "m" else None
    scene.history.work(40)
    assert NOTES in scene.connect(window=100_000, fallbacks=[Fallback("spare", window=4000)]).send().text
    assert {request.model for request in scene.asked} == {"spare"}
