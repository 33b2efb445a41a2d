"""Runs the client on our own terminal, and stands in for it towards the shell."""

import os
import signal
import subprocess
import time
from contextlib import suppress

from contextkeel.errors import KeelError

_POLL_S = 0.05
_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_in_terminal(words: list[str], environment: dict[str, str]) -> int:
    """Gives the exit status as a shell would: 128 plus the signal's number, if one ended the client."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        if child is None:
            early.append(number)
        # The terminal has sent Ctrl-C to the client too, and many take a second one as the order to quit.
        elif not (number in _FROM_KEYS and _is_in_foreground()):
            with suppress(ProcessLookupError):
                os.kill(child.pid, number)

    heeded = [number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    before = {number: signal.signal(number, pass_on) for number in heeded}
    try:
        child = subprocess.Popen(words, env=environment, close_fds=False)
        for number in early:
            os.kill(child.pid, number)
        child.returncode = _wait(child.pid)
        return child.returncode if child.returncode >= 0 else 128 - child.returncode
    except OSError as error:
        raise KeelError(f"Cannot run {words[0]}: {error.strerror}.") from None
    finally:
        for number, handler in before.items():
            # One Ctrl-C too many, meant for the client, must not cost its summary and exit status.
            signal.signal(number, signal.SIG_IGN if number in _FROM_KEYS else handler)


def _wait(pid: int) -> int:
    """Polls, since a signal that lands on the proxy's thread would not wake a blocked wait."""
    while True:
        has_changed, status = os.waitpid(pid, os.WUNTRACED | os.WNOHANG)
        if not has_changed:
            time.sleep(_POLL_S)
        elif not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        elif _is_in_foreground():  # a client that reads Ctrl-Z itself stops alone, but the shell watches only us
            signal.raise_signal(signal.SIGTSTP)
            os.kill(pid, signal.SIGCONT)


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
