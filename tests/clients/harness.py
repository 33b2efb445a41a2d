"""Runs a real agent through `contextkeel launch`, against a script on the simulated provider.

Left alone, these agents call their makers' servers. So the agent, the proxy and the provider all run in a network
namespace that has only loopback, with an empty environment, a fresh home and a made-up key.
"""

import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from clients.agents import KEY, Agent
from clients.script import ASK_FOR_NOTES, Audit

from contextkeel.testing import Provider, Request

HERE = Path(__file__).parent
_NODE = Path(shutil.which("node") or "/usr/bin/node").resolve().parent
PATH = f"{HERE}/node_modules/.bin:{HERE}/.venv/bin:{_NODE}:/usr/bin:/bin:/usr/sbin:/sbin"
# The namespace for processes ends whatever an agent leaves running.
_NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
_ISOLATED = [*_NAMESPACES, "sh", "-c", 'ip link set lo up && "$@"', "sh"]


@dataclass
class Session:
    agent: Agent
    script: Audit
    home: Path
    options: list[str]
    runs: list[subprocess.CompletedProcess] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)  # as the provider got them
    changed_files: list[str] = field(default_factory=list)  # among the agent's settings

    @property
    def summaries(self):
        return [run.stderr.splitlines()[-1] for run in self.runs]

    @property
    def log(self):
        return (self.home / ".local/state/contextkeel/launch.log").read_text()


def run_session(agent, script, folder, *options):
    """Gives the ended `Session`. `options` are those of `launch`. Skips where the agent cannot be run safely."""
    if not any((HERE / place / agent.name).exists() for place in ("node_modules/.bin", ".venv/bin")):
        pytest.skip(f"{agent.name} is not installed in tests/clients: see docs/coding-agents.md")
    if not shutil.which("unshare", path=PATH) or subprocess.run([*_ISOLATED, "true"], env={"PATH": PATH}).returncode:
        pytest.skip("needs unshare, ip and the right to make a network namespace")
    file = folder / "session.pickle"
    file.write_bytes(pickle.dumps(Session(agent, script, folder / "home", list(map(str, options)))))
    code = "import sys; from clients.harness import _inside; _inside(sys.argv[1])"
    environment = {"PATH": PATH, "PYTHONPATH": str(HERE.parent)}
    subprocess.run([*_ISOLATED, sys.executable, "-c", code, file], env=environment, check=True)
    return pickle.loads(file.read_bytes())


def _inside(file):
    session = pickle.loads(Path(file).read_bytes())
    agent, script, home = session.agent, session.script, session.home
    provider = Provider(api_key=KEY, replies=lambda request: script.reply(agent, request))
    with provider.serve() as url:
        settings, project = agent.files(url), home / "project"
        _write(home, settings)
        _write(project, script.project(agent))
        environment = {"PATH": PATH, "HOME": str(home), "LANG": "C.UTF-8", "CONTEXTKEEL_NOTES_PROMPT": ASK_FOR_NOTES}
        os.chdir(project)
        subprocess.run(["git", "init", "--quiet"], env=environment, check=True)
        for arguments, typed in agent.runs(script):
            words = [sys.executable, "-m", "contextkeel", "launch", agent.name, *session.options, "--", *arguments]
            run = subprocess.run(
                words, env=environment | agent.variables(url), input=typed, capture_output=True, encoding="utf-8"
            )
            session.runs.append(run)
            if run.returncode:
                break
    session.requests = provider.requests
    session.changed_files = [name for name, text in settings.items() if (home / name).read_text() != text]
    Path(file).write_bytes(pickle.dumps(session))


def _write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
