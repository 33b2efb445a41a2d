"""The npm SDKs, the real command and the simulated provider. Needs `npm install --prefix tests/proxy`."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from contextkeel.profiles.counting import count
from contextkeel.testing import Call, Fault, Provider, Reply

HERE = Path(__file__).parent
PAGES, WINDOW = 40, 5000
TASK = f"Read all {PAGES} pages, in order."
ASK_FOR_NOTES = "Sum up the task."

pytestmark = pytest.mark.skipif(
    not (shutil.which("node") and (HERE / "node_modules").is_dir()), reason="needs Node.js and the npm packages"
)


def reader(request):
    """Goes by the newest result in what it is sent, so a view that loses its place shows in the pages read."""
    if ASK_FOR_NOTES in request.text:
        return "The user wants every page read, in order. The pages so far hold rows of codes and nothing else."
    page = max(map(int, re.findall(r"page (\d+) row 39", request.text)), default=0) + 1
    return Reply(f"Now page {page}. ", calls=[Call("read", {"page": page})]) if page <= PAGES else "读完了。"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    provider = Provider(window=WINDOW, replies=reader, api_key="test-key")
    folder = tmp_path_factory.mktemp("node")
    (folder / "keel.toml").write_text(f"[models.main]\nnotes.prompt = '{ASK_FOR_NOTES}'\n")
    with provider.serve() as upstream:
        flags = f"--upstream {upstream}/v1 --port 0 --window {WINDOW} --budget 4000 --store cuts.db --config keel.toml"
        command = [sys.executable, "-m", "contextkeel", "serve", *flags.split()]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as proxy:
            try:
                yield provider, next(line.split()[-1] for line in proxy.stderr if "listening on" in line)
            finally:
                proxy.terminate()


@pytest.mark.parametrize("format", ["chat", "responses", "anthropic"])
def test_an_npm_sdk_finishes_a_streamed_tool_task_several_windows_long(served, format):
    provider, url = served
    provider.faults = [None, Fault.rate_limit(retry_after=0), None, Fault(chunk_bytes=7), Fault.cut(after_events=3)]
    agent = subprocess.run(["node", HERE / "long_task.mjs", format, url, TASK], capture_output=True, encoding="utf-8")

    assert agent.returncode == 0, agent.stderr
    pages = list(range(1, PAGES + 1))
    text = "".join(f"Now page {page}. " for page in pages) + "读完了。"
    assert json.loads(agent.stdout) == {"pages": pages, "text": text}
    turns = [request for request in provider.requests if request.format == format and ASK_FOR_NOTES not in request.text]
    lines_sent = {line for request in turns for line in request.text.splitlines()}
    assert count("\n".join(lines_sent)) > 4 * WINDOW
    assert all(TASK in request.text for request in turns)
    assert "rows of codes" in turns[-1].text
    assert not provider.refused
