import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from contextkeel.stores import RunBusy, RunTakenOver, open_store

pytestmark = pytest.mark.parametrize("backend", ["postgres"], indirect=True)


def test_more_runs_than_the_server_has_connections_and_all_stay_locked_after_a_break(backend, store, location):
    writers = [store.claim("", str(number)) for number in range(150)]
    backend.kill()
    backend.start()
    for writer in writers[:4]:  # one on each connection
        writer.append(0, b"after")
    with closing(open_store(location)) as other:
        with pytest.raises(RunBusy):
            other.claim("", "149")
        for writer in writers:
            writer.release()
        other.claim("", "149").release()


def test_writes_that_go_together_each_get_their_own_outcome(store):
    def write(number):
        try:
            for index in range(5):
                writers[number].append(index, b"%d" % number)
        except RunTakenOver:
            return False
        return True

    writers = [store.claim(("kept", "gone", "kept")[number % 3], str(number)) for number in range(60)]
    store.forget("gone")
    with ThreadPoolExecutor(60) as pool:
        assert list(pool.map(write, range(60))) == [True, False, True] * 20
    for number, writer in enumerate(writers):
        writer.release()
        assert store.read("kept", str(number)) == ([] if number % 3 == 1 else [b"%d" % number] * 5)


FORKING = """
import os, sys
from contextkeel.stores import open_store
store = open_store(sys.argv[1])
store.claim("", "earlier").release()
if not os.fork():
    store.claim("", "own").release()
    print(flush=True)
    sys.stdin.read()
    os._exit(0)
writer = store.claim("", "run")
os.kill(os.getpid(), 9)
"""


def test_a_child_does_not_keep_its_dead_parents_runs_locked(store, location):
    with subprocess.Popen([sys.executable, "-c", FORKING, location], stdin=-1, stdout=-1) as parent:
        assert parent.stdout.readline() == b"\n" and parent.wait() == -9
        store.claim("", "run").release()
