import subprocess
import sys
from contextlib import closing

import pytest

from contextkeel.stores import RunBusy, open_store

pytestmark = pytest.mark.parametrize("backend", ["postgres"], indirect=True)


def test_more_runs_than_the_server_has_connections_and_all_stay_locked_after_a_break(backend, store, location):
    writers = [store.claim("", str(number)) for number in range(150)]
    backend.kill()
    backend.start()
    for writer in writers[:8]:  # one on each connection
        writer.append(0, b"after")
    with closing(open_store(location)) as other:
        with pytest.raises(RunBusy):
            other.claim("", "149")
        for writer in writers:
            writer.release()
        other.claim("", "149").release()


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
