import gzip
import json
import subprocess

import pytest
from cli.commands import PROGRAM, errand, figures, json_lines, refusal, run, save
from histories import FORMATS, History
from runs.scenes import client_of

from contextkeel import Keel
from contextkeel.testing import Call, Provider
from contextkeel.traces.writer import writer_for

COMMANDS = [["fit", "--budget", 800], ["inspect", "--json"], ["compare", "--json"]]
USER, REPLY = {"role": "user", "content": "你好"}, {"role": "assistant", "content": "Hello"}
SAVED_AS = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian with a mark": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "crlf and blank lines": lambda text: ("\n" + text).replace("\n", "\r\n\r\n").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of utf-16": lambda text: gzip.compress(text.encode("utf-16")),
}
LAID_OUT_AS = {
    "indented request": lambda request: json.dumps(request, ensure_ascii=False, indent=2),
    "lines of messages": lambda request: json_lines(request["messages"]),
}


def totals(*paths):
    return figures("inspect", *paths)["totals"]


@pytest.mark.parametrize("layout", LAID_OUT_AS)
@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_how_a_file_was_saved_changes_nothing(tmp_path, command, layout):
    text = LAID_OUT_AS[layout](errand().request)
    expected = run(*command, save(tmp_path, text))
    for name, encode in SAVED_AS.items():
        assert run(*command, save(tmp_path, encode(text))) == expected, name


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_is_recognised_as_a_request_a_list_and_lines(tmp_path, format):
    history = errand(format)
    for content in (history.request, history.items, json_lines(history.items)):
        found = figures("inspect", save(tmp_path, content))
        assert (found["conversations"][0]["format"], found["totals"]["turns"], found["faults"]) == (format, 17, [])
        assert {source["tool"] for source in found["sources"]} == {None, "find", "read", "refund"}


def test_a_call_with_an_input_is_a_message_and_no_request(tmp_path):
    call = {"type": "custom_tool_call", "call_id": "a", "name": "shell", "input": "ls"}
    result = {"type": "custom_tool_call_output", "call_id": "a", "output": "notes.txt"}
    found = figures("inspect", save(tmp_path, json_lines([call, result, USER])))
    assert found["totals"]["conversations"] == 1 and found["largest_results"][0]["tool"] == "shell"


def test_several_conversations_may_come_as_lines_an_array_documents_or_files(tmp_path):
    requests = [errand(format).request for format in FORMATS]
    expected = totals(*(save(tmp_path, request, f"{n}.json") for n, request in enumerate(requests)))
    assert (expected["conversations"], expected["turns"]) == (3, 51)
    for content in (json_lines(requests), requests, "\n".join(json.dumps(each, indent=1) for each in requests)):
        assert totals(save(tmp_path, content)) == expected


def test_a_folder_may_hold_traces_and_logs_together(tmp_path):
    save(tmp_path, [USER, REPLY])
    for folder in (tmp_path, tmp_path / "below"):
        Keel(trace=folder).fit({"model": "m", "messages": [USER]})
        writer_for(folder).wait()
    assert totals(tmp_path)["conversations"] == 3


def requests_of(history):
    """Every request that led to `history`."""
    messages = history.request["messages"]
    stops = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    return [{**history.request, "messages": messages[:stop]} for stop in stops]


def test_a_log_of_every_request_counts_each_turn_once(tmp_path):
    one, other = requests_of(errand(order="A-1")), requests_of(errand(order="B-2"))
    expected = totals(save(tmp_path, json_lines([one[-1], other[-1]])))
    interleaved = [request for pair in zip(one, other, strict=True) for request in pair]
    with_a_retry = [*interleaved[:20], interleaved[19], *interleaved[20:]]
    assert totals(save(tmp_path, json_lines(with_a_retry))) == expected
    in_a_shells_order = sorted(save(tmp_path, request, f"{n}.json") for n, request in enumerate(interleaved))
    assert totals(*in_a_shells_order) == expected
    assert "count as its turns: 32" in run("compare", *in_a_shells_order).out


def test_equal_conversations_and_those_with_another_system_prompt_stay_apart(tmp_path):
    assert totals(save(tmp_path, json_lines([[USER, REPLY]] * 2)))["conversations"] == 2
    requests = [{"system": "Be brief.", "messages": [USER]}, {"system": "Be kind.", "messages": [USER, REPLY, USER]}]
    assert totals(save(tmp_path, json_lines(requests)))["conversations"] == 2


def test_standard_input_may_be_a_pipe_of_gzip(tmp_path):
    text = json_lines(errand().items)
    piped = subprocess.run(
        [*PROGRAM, "inspect", "-", "--json"], input=gzip.compress(text.encode()), capture_output=True, check=True
    )
    assert json.loads(piped.stdout)["totals"] == totals(save(tmp_path, text))


@pytest.mark.parametrize("format", FORMATS)
def test_an_exported_run_is_a_log(tmp_path, format):
    def weather(city: str) -> str:
        return f"{city}: 晴"

    provider, store = Provider(replies=[Call("weather", {"city": "北京"}), "Sunny."]), tmp_path / "runs.db"
    with Keel(store=store).run("job", tools=[weather]) as job:
        job.complete(client_of(provider, format), model="m", prompt="Weather?", system="Be brief.", api=format)
    run("runs", "export", "job", path := tmp_path / "job.json", "--store", store)
    found = figures("inspect", path)
    assert (found["conversations"][0]["format"], found["totals"]["turns"], found["faults"]) == (format, 2, [])
    assert found["largest_results"][0]["preview"] == "北京: 晴"
    assert "Be brief." in run("fit", path).out and figures("compare", path)["turns"] == 2


LONG_DOCUMENT = json.dumps([USER, REPLY] * 500, indent=1).encode().splitlines(keepends=True)
BAD_LOGS = {
    "empty": (" \n", "is empty"),
    "no messages": ("[]", "holds no messages"),
    "not json": ("user: hello\n", "line 1: not valid JSON"),
    "bad first line": ('{"role": "user", "content": "a"\n' + json_lines([REPLY]), "line 1: not valid JSON"),
    "bad later line": (json_lines([USER, REPLY]) + "\n{oops}\n" + json_lines([USER]), "line 4: not valid JSON"),
    "cut-off last line": (json_lines([[USER], [REPLY]]) + '[{"role": "us', "line 3: not valid JSON"),
    "typo in a document": ('{\n "messages": [\n  {"role": user}\n ]\n}', "line 3: not valid JSON"),
    "line that is no message": (json_lines([USER, REPLY, {"level": "info"}]), "line 3: not a message"),
    "line that is no conversation": (json_lines([[USER], 5]), "line 2: expected a list of messages"),
    "bad message in a conversation": (json_lines([[USER], [REPLY, 5]]), "line 2: messages[1]"),
    "wrong type of content": ('[{"role": "user", "content": 5}]', "messages[0]"),
    "another encoding": (json_lines([REPLY, REPLY, USER]).encode("gbk"), "line 3: not valid UTF-8"),
    "bad byte far down": (
        b"".join([*LONG_DOCUMENT[:2999], b"\xff", *LONG_DOCUMENT[2999:]]),
        "line 3000: not valid UTF",
    ),
    "damaged gzip": (gzip.compress(json_lines([USER] * 50).encode())[:-12], "damaged gzip"),
    "deep nesting": (json_lines([USER]) + "[" * 200_000, "line 2: the JSON is nested too deeply"),
    "other fields": ('{"turns": [], "config": {}}', "has the fields turns, config"),
    "other roles": ('[{"role": "buyer", "content": "a"}, {"role": "shop", "content": "b"}]', "'buyer', 'shop'"),
    "text in another field": ('[{"role": "user", "said": "a"}]', "has the fields role, said"),
    "a mistyped run": ('{"format": "1", "id": "job", "calls": [], "messages": []}', "$.format"),
    "a newer run": ('{"format": 999, "id": "job", "messages": []}', "format 999"),
}


@pytest.mark.parametrize("case", BAD_LOGS)
def test_a_bad_log_gets_one_line_that_names_the_place_and_the_cause(tmp_path, case):
    content, cause = BAD_LOGS[case]
    path = save(tmp_path, content)
    for command in COMMANDS:
        message = refusal(*command, path)
        assert message.startswith(f"contextkeel: {path}") and cause in message


def test_a_missing_file_an_empty_folder_and_an_oversized_value_are_refused(tmp_path, monkeypatch):
    assert "No such file" in refusal("inspect", tmp_path / "absent.json")
    assert "holds no .json" in refusal("inspect", tmp_path)
    monkeypatch.setattr("contextkeel.report.files.MOST_CHARACTERS", 1000)
    for indent in (None, 1):
        assert "over 1,000 characters" in refusal("inspect", save(tmp_path, json.dumps([USER] * 99, indent=indent)))
    assert totals(save(tmp_path, json_lines([USER, REPLY] * 99)))["turns"] == 99


@pytest.mark.parametrize("command", [["fit"], ["inspect"], ["compare"]])
def test_an_unknown_role_among_known_ones_is_pointed_out(tmp_path, command):
    _, out, err = run(*command, save(tmp_path, [USER, {"role": "critic", "content": "No."}, USER]))
    assert "The role 'critic' is not known" in out + err


@pytest.mark.parametrize("command", [*COMMANDS, ["inspect"], ["compare"]], ids=str)
def test_a_logs_text_cannot_drive_the_terminal(tmp_path, command):
    hostile = "[red]x[/b]\x1b[2J\x9b\x07\ud800"
    history = History(model=hostile).user(hostile).step(hostile, {}, hostile).results((hostile, "stray")).say("ok")
    _, out, err = run(*command, save(tmp_path, json.dumps(history.request), "\x1b[31m.json"))
    assert not {"\x1b", "\x9b", "\x07"} & set(out + err)
    assert "[red]x[/b]" in out


def test_nor_can_a_logs_text_in_an_error(tmp_path):
    assert r"\x1b[2J" in refusal("inspect", save(tmp_path, {"\x1b[2J": 1}))
