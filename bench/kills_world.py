"""The job that `kills.py` interrupts: its model, its tools, an MCP server, and the person who looks after it."""

import fcntl
import hashlib
import re
import time
from contextlib import contextmanager
from pathlib import Path

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations

from contextkeel import idempotency_key, tool
from contextkeel.runs import CallFinished, Finished, Paused, ReplySaved, ReplyStarted, TextDelta
from contextkeel.runs.mcp import KEY_IN_META, MCPTools
from contextkeel.testing import Call, Reply

STEPS = 3
SAFE = ("save", "index", "upload")  # idempotent, so they run side by side; upload is the server's
GUARDED = ("pay", "refund")  # they need approval; pay has a check, and refund is the server's
TOOLS = (*SAFE, *GUARDED, "mail")
DENIED = {"refund-1", "pay-2"}
EFFECTS = sorted({f"{name}-{step}" for name in TOOLS for step in range(STEPS)} - DENIED)


class Violation(Exception):
    pass


def words(step):
    return f"This is what I will do in step {step}."


class World:
    """What a run has done, in files that outlive it."""

    def __init__(self, folder, id, control=False):
        self.folder, self.id, self.control = Path(folder), id, control

    def note(self, log, line):
        with (self.folder / f"{self.id}.{log}").open("a") as file:
            file.write(line + "\n")

    def lines(self, log):
        path = self.folder / f"{self.id}.{log}"
        return path.read_text().splitlines() if path.exists() else []

    def effects(self):
        return sorted(line.split()[0] for line in self.lines("effects"))

    @contextmanager
    def lives(self):
        """How many processes have had the run. The lock keeps that from changing while the server acts."""
        with (self.folder / f"{self.id}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield len(self.lines("lives"))

    def act(self, name, step, key):
        if name in SAFE and (receipt := self.find(name, step, key)):
            return receipt
        if name in GUARDED and f"approve {key}" not in self.lines("decisions"):
            self.note("violations", "effect without approval")
        time.sleep(0.001)
        self.note("effects", f"{name}-{step} {key}")
        time.sleep(0.2 if self.control and name == "mail" else 0.001)
        return f"receipt:{name}-{step}"

    def find(self, name, step, key):
        return f"receipt:{name}-{step}" if f"{name}-{step} {key}" in self.lines("effects") else None

    def tools(self):
        def doing(name, **marks):
            def act(step: int) -> str:
                return self.act(name, step, idempotency_key())

            return tool(act, name=name, **marks)

        return [
            doing("save", idempotent=True),
            doing("index", idempotent=True),
            doing("pay", needs_approval=True, check=lambda step: self.find("pay", step, idempotency_key())),
            doing("mail", idempotent=self.control),
        ]

    def server_tools(self, port):
        url = f"http://127.0.0.1:{port}/mcp?world={self.id}&life={len(self.lines('lives'))}"
        return MCPTools(url, trust_hints=True, needs_approval=["refund"])

    def model(self, request):
        results = re.findall(r"(?:receipt|denied):[a-z]+-\d", request.text)
        step = len(results) // len(TOOLS)
        self.note("asked", str(step))
        if step < STEPS:
            return Reply(words(step), calls=[Call(name, {"step": step}, id=name) for name in TOOLS])
        return hashlib.sha256(" ".join(results).encode()).hexdigest()

    def follow(self, run, event):
        """As a screen and a person would."""
        match event:
            case ReplyStarted() | TextDelta():
                self.note("screen", f"{event.step} {event.kind} {getattr(event, 'text', '')}")
            case ReplySaved() | CallFinished():
                self.note("saved", event.kind)
            case Finished():
                self.note("answer", event.answer)
            case Paused(needs_approval=True, call=call):
                if f"recorded {call.key}" in self.lines("decisions"):
                    self.note("violations", "decision lost")
                denies = (what := f"{call.name}-{call.arguments['step']}") in DENIED
                self.note("decisions", f"{'deny' if denies else 'approve'} {call.key}")
                run.deny(f"denied:{what}", call) if denies else run.approve(call)
                self.note("decisions", f"recorded {call.key}")
            case Paused(call=call):
                if call.name not in ("mail", "refund"):
                    raise Violation(event.message)
                found = self.find(call.name, call.arguments["step"], call.key)
                run.resolve(found, retry=not found)

    def screen(self):
        texts = {}
        for step, kind, text in (line.split(" ", 2) for line in self.lines("screen")):
            texts[step] = texts[step] + text if kind == "text" else ""
        return list(texts.values())


def serve(folder, port):
    """`refund` does not look at its key, so a second call would show as a second effect."""
    server = MCPServer("world", log_level="CRITICAL")

    def act(name, step, context):
        query = context.request_context.request.query_params
        world = World(folder, query["world"])
        with world.lives() as lives:  # a dead process's request must not act after the person has looked
            is_current = lives == int(query["life"])
            return world.act(name, step, context.request_context.meta[KEY_IN_META]) if is_current else "too late"

    @server.tool(annotations=ToolAnnotations(idempotent_hint=True))
    def upload(step: int, context: Context) -> str:
        return act("upload", step, context)

    @server.tool()
    def refund(step: int, context: Context) -> str:
        return act("refund", step, context)

    server.run("streamable-http", host="127.0.0.1", port=port)
