"""Limits, crashes and disks that fail."""

import json
import os
import shutil
import subprocess
import sys
import threading

import pytest
from histories import History
from traces.scenes import as_a_new_process, ask, noise, poster, size_of, traced, turns_in

from contextkeel import Keel, SettingsError
from contextkeel.traces import read_trace
from contextkeel.traces.writer import writer_for

SCRIPT = """
import asyncio, os, resource, signal, sys
from contextkeel import Keel

def ask(text):
    keel.fit({"model": "m", "messages": [{"role": "user", "content": text}]})

keel = Keel(trace=sys.argv[1], on_event=lambda event: print(event.kind, event.data.get("error"), flush=True))
"""


def run_script(code, folder):
    return subprocess.run([sys.executable, "-c", SCRIPT + code, folder], capture_output=True, text=True)


def texts_in(folder):
    return [json.loads(turn.body)["messages"][-1]["content"] for turn in turns_in(folder)]


def test_the_oldest_turns_give_way_and_the_rest_stay_whole(tmp_path):
    keel, history, came = traced(tmp_path, trace_max_bytes=100_000), History(system=noise(8000, 0)), []
    (tmp_path / "mine.txt").write_text("")
    for step in range(150):
        history.items = history.items[-6:]
        came.append(history.user(noise(3000, step)).request)
        keel.fit(came[-1])
        writer_for(tmp_path).wait()
        assert size_of(tmp_path) <= 100_000
    kept = [json.loads(turn.body) for turn in turns_in(tmp_path)]
    assert 15 < len(kept) < 150 and kept == came[-len(kept) :] and (tmp_path / "mine.txt").exists()


def test_the_limit_holds_among_tenants(tmp_path):
    keel = traced(tmp_path, trace_max_bytes=30_000)
    for number in range(40):
        with keel.scope(tenant=f"tenant {number}"):
            keel.fit(ask(noise(4000, number)))
    assert texts_in(tmp_path)[-1] == noise(4000, 39) and 20_000 < size_of(tmp_path) <= 30_000


def test_a_request_above_the_limit_costs_no_other(tmp_path):
    events = []
    keel = traced(tmp_path, trace_max_bytes=10_000, on_event=events.append)
    for text in ("before", noise(40_000, 0), "after"):
        keel.fit(ask(text))
    assert texts_in(tmp_path) == ["before", "after"]
    assert [event.data["error"] for event in events] == ["A request does not fit in trace_max_bytes"]


def test_a_file_that_is_torn_anywhere_keeps_its_whole_turns_and_takes_more(tmp_path):
    keel, texts = traced(tmp_path), [noise(200, number) for number in range(3)]
    for text in texts:
        keel.fit(ask(text))
    assert texts_in(tmp_path) == texts
    (file,) = tmp_path.iterdir()
    whole, counts = file.read_bytes(), set()
    for length in range(0, len(whole), 13):
        file.write_bytes(whole[:length] + bytes(length % 2 * 30))
        kept = texts_in(tmp_path)
        assert kept == texts[: len(kept)]
        as_a_new_process(tmp_path)
        keel.fit(ask(texts[-1]))
        assert texts_in(tmp_path) == [*kept, texts[-1]]
        counts.add(len(kept))
    assert counts >= {0, 1, 2}


def test_a_process_that_is_killed_while_it_writes(tmp_path):
    code = "for number in range(10**9): ask(f'{number} {os.urandom(20_000).hex()}'); print(flush=True)"
    with subprocess.Popen([sys.executable, "-c", SCRIPT + code, tmp_path], stdout=subprocess.PIPE) as process:
        while not read_trace(tmp_path) and process.stdout.readline():
            pass
        process.kill()
    traced(tmp_path).fit(ask("after"))
    *before, last = texts_in(tmp_path)
    assert before and [text.split()[0] for text in before] == list(map(str, range(len(before)))) and last == "after"


def test_a_script_that_forks_and_exits_at_once_has_its_trace(tmp_path):
    code = """
async def main(text): ask(text)
asyncio.run(main("first"))
child = os.fork()
if child: os.waitpid(child, 0)
asyncio.run(main("parent" if child else "child"))
"""
    assert run_script(code, tmp_path).returncode == 0
    assert texts_in(tmp_path) == ["first", "child", "parent"]


def test_a_script_that_leaves_a_stream_open_still_ends(tmp_path):
    code = """
import threading
from contextkeel.testing import Provider
client = keel.http_client(Provider().http_client())
request = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "open"}]}
url = "https://provider.test/v1/chat/completions"
left_open = client.send(client.build_request("POST", url, json=request), stream=True)
for thread in threading.enumerate():
    if thread.name == "contextkeel-trace": thread.join()
"""
    assert run_script(code, tmp_path).stderr == "" and texts_in(tmp_path) == ["open"]


def test_a_full_disk_is_told_of_once_and_the_trace_goes_on_after_it(tmp_path):
    code = """
from contextkeel.traces import read_trace
ask("before")
read_trace(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
for _ in range(3): ask(os.urandom(3000).hex())
read_trace(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
ask("after")
"""
    ended = run_script(code, tmp_path)
    assert (ended.stdout, ended.stderr) == ("trace_failed No space left on device\n", "")
    assert texts_in(tmp_path) == ["before", "after"]


@pytest.mark.parametrize("is_blocked", [False, True], ids=["removed", "replaced by a file"])
def test_a_folder_that_goes_away_fails_no_request(tmp_path, provider, is_blocked):
    folder, events = tmp_path / "trace", []
    post = poster(traced(folder, on_event=events.append), provider)
    post(ask("before"))
    assert texts_in(folder) == ["before"]
    shutil.rmtree(folder)
    if is_blocked:
        folder.touch()
    assert [post(ask("after")).status_code for _ in range(3)] == [200] * 3
    writer_for(folder).wait()
    assert [event.kind for event in events].count("trace_failed") == 1
    assert is_blocked or texts_in(folder) == ["after"] * 3


def test_a_disk_that_hangs_holds_no_request_up(tmp_path, provider, monkeypatch):
    def hanging(path):
        is_back.wait()
        return list_folder(path)

    is_back, list_folder, post = threading.Event(), os.listdir, poster(traced(tmp_path), provider)
    monkeypatch.setattr(os, "listdir", lambda path: hanging(path) if path == tmp_path else list_folder(path))
    try:
        assert [post(ask(f"{number}")).status_code for number in range(3)] == [200] * 3
    finally:
        is_back.set()
    assert texts_in(tmp_path) == ["0", "1", "2"]


@pytest.mark.parametrize("settings", [{"trace": True}, {"trace": ""}, {"trace": "a", "trace_max_bytes": "1 GB"}])
def test_a_wrong_setting_is_named(settings):
    with pytest.raises(SettingsError, match=f"{list(settings)[-1]} must be"):
        Keel(**settings)
