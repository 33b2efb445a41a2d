"""Chromium and Firefox behind one small interface. Clicks and hovers are real input in both.

Playwright cannot drive a stock Firefox, so that speaks WebDriver BiDi. It runs in a network namespace with loopback
alone, where this module, run as a program, passes commands between its standard streams and the browser.
"""

import asyncio
import base64
import json
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

_NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
_ISOLATED = [*_NAMESPACES, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
_TURNED_OFF = [
    *("app.normandy.enabled", "app.update.enabled", "browser.newtabpage.enabled", "browser.region.update.enabled"),
    *("browser.safebrowsing.malware.enabled", "browser.safebrowsing.phishing.enabled", "extensions.update.enabled"),
    *("datareporting.policy.dataSubmissionEnabled", "network.captive-portal-service.enabled", "dom.push.enabled"),
    *("network.connectivity-service.enabled", "media.gmp-manager.updateEnabled", "toolkit.telemetry.enabled"),
]


class Browser:
    """`trouble` gathers errors, and whatever else a page writes to the console."""

    def text(self, selector):
        return self.run(f"document.querySelector({json.dumps(selector)}).innerText")

    def each(self, selector, expression="each.innerText"):
        return self.run(f"[...document.querySelectorAll({json.dumps(selector)})].map((each) => {expression})")

    def choose(self, selector, value):
        """A place in a picker or on a slider."""
        self.run(
            f"((control) => {{ control.value = {value}; for (const kind of ['input', 'change']) "
            "control.dispatchEvent(new Event(kind, { bubbles: true })); })"
            f"(document.querySelector({json.dumps(selector)}))"
        )

    def point(self, selector, *, click=False):
        self.move(
            *self.run(
                "((found) => { found.scrollIntoView({ block: 'center' }); const box = found.getBoundingClientRect(); "
                "return [box.x + box.width / 2, box.y + box.height / 2].map(Math.round); })"
                f"(document.querySelector({json.dumps(selector)}))"
            ),
            click,
        )

    def click(self, selector):
        self.point(selector, click=True)


class Chromium(Browser):
    def __init__(self, page):
        self._page, self.trouble = page, []
        page.on("pageerror", self.trouble.append)
        page.on("console", lambda message: self.trouble.append(message.text))  # which includes blocked loads
        page.on("request", lambda request: request.url.startswith("file:") or self.trouble.append(request.url))

    def open(self, path, width=1280):
        self._page.set_viewport_size({"width": width, "height": 800})
        self._page.goto(path.as_uri())

    def run(self, expression):
        return self._page.evaluate(expression)

    def move(self, x, y, click):
        (self._page.mouse.click if click else self._page.mouse.move)(x, y)

    def back(self):
        self._page.go_back()

    def screenshot(self):
        return self._page.screenshot(full_page=True)


class Firefox(Browser):
    def __init__(self, process):
        self._process, self.trouble = process, []
        self._ask("session.new", capabilities={})
        self._ask("session.subscribe", events=["log.entryAdded"])
        self._tab = self._ask("browsingContext.create", type="tab")["context"]

    def open(self, path, width=1280):
        self._ask("browsingContext.setViewport", context=self._tab, viewport={"width": width, "height": 800})
        self._ask("browsingContext.navigate", context=self._tab, url=path.as_uri(), wait="complete")
        self._wait_until(f"location.href === {json.dumps(path.as_uri())}")

    def run(self, expression):
        wrapped = f"(async () => JSON.stringify((await ({expression})) ?? null))()"
        found = self._ask("script.evaluate", expression=wrapped, target={"context": self._tab}, awaitPromise=True)
        assert found["type"] == "success", found
        return json.loads(found["result"]["value"])

    def move(self, x, y, click):
        actions = [{"type": "pointerMove", "x": x, "y": y}]
        actions += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp") if click]
        self._ask(
            "input.performActions", context=self._tab, actions=[{"type": "pointer", "id": "mouse", "actions": actions}]
        )

    def back(self):
        left = self.run("location.href")
        self._ask("browsingContext.traverseHistory", context=self._tab, delta=-1)
        self._wait_until(f"location.href !== {json.dumps(left)}")

    def screenshot(self):
        return base64.b64decode(
            self._ask("browsingContext.captureScreenshot", context=self._tab, origin="document")["data"]
        )

    def _wait_until(self, condition):
        """A command may return before its page has loaded, and a question put in between may fail."""
        question = {"expression": f"{condition} && document.readyState === 'complete'"}
        question |= {"target": {"context": self._tab}, "awaitPromise": False}
        while self._answer("script.evaluate", question).get("result", {}).get("result", {}).get("value") is not True:
            pass

    def _ask(self, method, **params):
        answer = self._answer(method, params)
        assert answer["type"] == "success", answer
        return answer["result"]

    def _answer(self, method, params):
        print(json.dumps({"id": 1, "method": method, "params": params}), file=self._process.stdin, flush=True)
        while (answer := json.loads(self._process.stdout.readline()))["type"] == "event":
            self.trouble.append(answer["params"]["text"])
        return answer


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as launched:
        yield Chromium(launched.new_page())


@contextmanager
def firefox(home):
    environment = {"PATH": _PATH, "HOME": str(home)}
    if not all(shutil.which(name, path=_PATH) for name in ("firefox-esr", "unshare", "ip")):
        pytest.skip("needs firefox-esr, unshare and ip")
    if subprocess.run([*_ISOLATED, "true"], env=environment).returncode:
        pytest.skip("needs the right to make a network namespace")
    (home / "user.js").write_text("".join(f'user_pref("{name}", false);\n' for name in _TURNED_OFF))
    command, pipe = [*_ISOLATED, sys.executable, "-P", __file__], subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, encoding="utf-8") as process:
        try:
            yield Firefox(process)
        finally:
            process.kill()  # and with it the whole namespace


async def _pass_commands():
    import aiohttp

    words = ["firefox-esr", "--headless", "--no-remote", "--profile", Path.home(), "--remote-debugging-port", "0"]
    with (log := Path.home() / "log").open("w") as stream:
        browser = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream)
    while not (address := re.search(r"(ws://\S+)\n", log.read_text(errors="replace"))):
        assert browser.poll() is None, log.read_text(errors="replace")
        await asyncio.sleep(0.05)
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(f"{address[1]}/session", max_msg_size=0) as socket,
    ):
        for command in sys.stdin:
            await socket.send_str(command)
            while True:
                print(json.dumps(answer := await socket.receive_json()), flush=True)
                if answer["type"] != "event":
                    break


if __name__ == "__main__":
    asyncio.run(_pass_commands())
