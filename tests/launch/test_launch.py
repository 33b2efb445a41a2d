"""`contextkeel launch` as a process, with small programs for clients."""

import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest
from cli.commands import PROGRAM, refusal
from histories import History

from contextkeel.testing import Fault, Provider

POST = """
import os, sys, urllib.request
for variable, path, header, value, body in json.load(sys.stdin):
    headers = {header: value, "content-type": "application/json"}
    urllib.request.urlopen(urllib.request.Request(os.environ[variable] + path, json.dumps(body).encode(), headers))
"""
HELLO = {"model": "main", "max_tokens": 99, "messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture
def other():
    return Provider()


@pytest.fixture
def launch(stack, provider, other, tmp_path):
    """Gives the arguments for `subprocess` that launch Python code, between `provider` and an Anthropic `other`."""
    environment = {
        "HOME": str(tmp_path),
        "OPENAI_BASE_URL": stack.enter_context(provider.serve()) + "/gateway/v1",
        "ANTHROPIC_BASE_URL": stack.enter_context(other.serve()),
    }

    def launch(code, *options, arguments=(), **variables):
        words = [*PROGRAM, "launch", sys.executable, *options, "--", "-u", "-c", f"import json\n{code}", *arguments]
        return {"args": words, "env": environment | variables, "cwd": tmp_path, "text": True}

    return launch


def post(launching, *requests):
    run = subprocess.run(**launching, input=json.dumps(requests), capture_output=True)
    assert run.returncode == 0, run.stderr
    return run


def chat(body):
    return "OPENAI_BASE_URL", "/chat/completions", "authorization", "Bearer openai-key", body


def test_each_credential_goes_to_its_own_host_and_nowhere_else(launch, provider, other, tmp_path):
    outbound = Provider()
    messages = ("ANTHROPIC_BASE_URL", "/v1/messages")
    with outbound.serve() as url:
        run = post(
            launch(POST, "--budget", "9000", http_proxy=url, CONTEXTKEEL_ACCESS_TOKEN="for-serve"),
            chat(HELLO),
            (*messages, "x-api-key", "anthropic-key", HELLO),
            (*messages, "authorization", "Bearer subscription-token", HELLO),
        )

    def seen(server):
        return [(r.path, r.headers.get("authorization"), r.headers.get("x-api-key")) for r in server.requests]

    assert seen(provider) == [("/gateway/v1/chat/completions", "Bearer openai-key", None)]
    assert seen(other) == [("/v1/messages", None, "anthropic-key"), ("/v1/messages", "Bearer subscription-token", None)]
    assert seen(outbound) == []
    written = run.stderr.encode() + b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert not re.search(b"openai-key|anthropic-key|subscription-token", written)


def test_the_summary_alone_reaches_the_screen(launch, provider):
    body = History("chat").with_tools("read").user("Read it all.").work(60).request
    provider.faults = [Fault(status=503)]
    run = post(launch(POST, "--budget", "3000", CONTEXTKEEL_SUMMARIZER="none"), chat(body), chat(body))
    summary = re.fullmatch(
        r"contextkeel: requests 2, cuts 1, recoveries 1, input tokens saved (.+)\. Log: (.+)\n", run.stderr
    )
    assert summary and run.stdout == "", run.stderr
    saved = 2 * (provider.judge(body, "chat").tokens - provider.requests[-1].tokens)
    assert int(summary[1].replace(",", "")) == pytest.approx(saved, rel=0.1)
    with open(summary[2]) as log:
        assert re.findall(r"INFO (cut|retry) ", log.read()) == ["cut", "retry"]


def test_arguments_and_the_exit_status_pass_through(launch):
    arguments = ["--budget", "a b", "--", "$HOME", "--help"]
    code = "import sys; print(json.dumps(sys.argv[1:])); sys.exit(7)"
    run = subprocess.run(**launch(code, arguments=arguments), capture_output=True)
    assert (run.returncode, json.loads(run.stdout)) == (7, arguments)
    assert "no request for a model was protected" in run.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_is_passed_on(launch, number):
    code = f"import signal; signal.signal({number:d}, signal.SIG_DFL); print(); signal.pause()"
    with subprocess.Popen(
        **launch(code),
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # a test run in the background may ignore it
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait() == 128 + number


# What a shell does for a job: gives it the terminal, and continues it once it has stopped.
SHELL = """
import fcntl, os, signal, subprocess, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGINT, signal.default_int_handler)
job = subprocess.Popen(sys.argv[1:], process_group=0)
os.tcsetpgrp(0, job.pid)
while os.WIFSTOPPED(os.waitpid(job.pid, os.WUNTRACED)[1]):
    print("stopped", flush=True)
    os.killpg(job.pid, signal.SIGCONT)
"""


@pytest.fixture
def in_terminal(stack, launch):
    """Gives the keyboard, and the standard output."""

    def start(code):
        keyboard, terminal = pty.openpty()
        stack.callback(os.close, keyboard)
        stack.callback(os.close, terminal)
        launching = launch(code)
        launching["args"][:0] = [sys.executable, "-c", SHELL]
        shell = subprocess.Popen(**launching, stdin=terminal, stdout=subprocess.PIPE, start_new_session=True)
        return keyboard, stack.enter_context(shell).stdout

    return start


def test_ctrl_c_reaches_the_client_once_and_leaves_the_proxy_running(in_terminal):
    keyboard, output = in_terminal(
        "import os, signal, urllib.request\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [2, 15]); print(os.isatty(0)); signal.sigwait([2])\n"
        "print(urllib.request.urlopen(os.environ['ANTHROPIC_BASE_URL'] + '/health').status)\n"
        "os.kill(os.getppid(), 15); signal.sigwait([15]); print(2 in signal.sigpending())"  # passed on in order
    )
    assert output.readline() == "True\n"
    os.write(keyboard, b"\x03")
    assert output.read().split() == ["200", "False"]


def test_a_client_that_suspends_itself_gives_the_shell_back(in_terminal):
    _, output = in_terminal("import signal; signal.raise_signal(signal.SIGSTOP); print('resumed')")
    assert output.read().split() == ["stopped", "resumed"]


@pytest.mark.parametrize(("name", "advice"), [("claude", "npm install -g @anthropic-ai/claude-code"), ("nope", "PATH")])
def test_a_missing_client_is_named(name, advice, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    error = refusal("launch", name)
    assert f"{name} is not installed" in error and advice in error


@pytest.mark.parametrize("url", ["localhost:80/v1", "http://me:secret@127.0.0.1/v1", "http://[secret"])
def test_a_bad_base_url_stops_the_launch_and_is_not_shown(launch, url):
    run = subprocess.run(**launch("print('ran')", OPENAI_BASE_URL=url), capture_output=True)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (1, "", 1)
    assert "base URL" in run.stderr and "secret" not in run.stderr
