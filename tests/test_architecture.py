import ast
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import contextkeel
from contextkeel.formats import FORMATS
from contextkeel.formats.entry import Role

SOURCE = Path(contextkeel.__file__).parent
# A package imports only itself and those after it.
ORDER = [
    *(
        "__main__",
        "cli",
        "launch",
        "proxy",
        "__init__",
        "report",
        "keel",
        "transport",
        "runs",
        "exchange",
        "recovery",
        "streaming",
        "compaction",
    ),
    *("profiles", "traces", "stores", "formats", "testing"),
]
HEAVY = {
    "SDKs": {"openai", "anthropic", "httpx", "httpx2"},
    "servers": {"aiohttp", "uvloop", "prometheus_client"},
    "database drivers": {"sqlite3", "psycopg", "redis"},
    "tools": {"mcp", "jsonschema"},
    "the catalogue": {"genai_prices"},
    "the command line": {"typer", "rich"},
}


def part_of(file):
    return file.relative_to(SOURCE).parts[0].removesuffix(".py")


PARTS = set(map(part_of, SOURCE.rglob("*.py")))


def imports(file):
    """The parts of contextkeel that `file` imports, also inside functions and for types."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for top, part, *_ in (f"{prefix}{name.name}.".split(".") for name in node.names):
                if top == "contextkeel":
                    yield part if part in PARTS else "__init__"


def imported_by(part):
    return {found for file in SOURCE.rglob("*.py") if part_of(file) == part for found in imports(file)} - {part}


@pytest.mark.parametrize("part", ORDER)
def test_imports_point_one_way(part):
    assert part in PARTS and not imported_by(part) & {*ORDER[: ORDER.index(part)], "testing"}


@pytest.mark.parametrize("part", sorted(PARTS - {*ORDER}))
def test_shared_modules_import_no_package(part):
    assert (SOURCE / f"{part}.py").exists(), "a new package needs its place in ORDER"
    assert not imported_by(part) & {*ORDER}


# Our own documents use some of the same words. Each package may use these, and no others.
USAGE = {"input_tokens", "output_tokens", "cached_tokens"}  # of events and reports
JSON_SCHEMA = {"type", "properties", "required", "description", "title", "items"}
OUR_OWN_KEYS = {
    "cli": {"system", "tools", "message", "text", "name", "conversation", "model", "url"},  # findings
    "report": {"format", "id", "name", "model", "messages", "text", "summary", "conversation"}  # findings, snapshots
    | {"message", "prompt", "reason", "url"},  # of a trace
    "runs": {"format", "id", "name", "schema", "model", "system", "prompt", "messages"}  # the journal, @tool
    | JSON_SCHEMA
    | {"text", "failed", "error", "reason", "status", "data", "extra_body"},
    "proxy": {"store", "results", "model", "status", "input", "output"},  # settings, health, metrics
    "launch": {"id", "url", "options"},  # the agents' settings
    "events": {"model"},
    "exchange": {"model"},  # an event's
    "compaction": {"system", "messages", "file", "summary", "type"},  # sources of tokens, a strategy, JSON Schema
    "profiles": {"data", "id", "name", "model"},  # servers' lists of models
    "recovery": {
        "model",
        "context",
        "bytes",
        "token",
        "input",
        "output",
        "part",
        "x-amzn-errortype",
    },  # words in errors
    "transport": {"stream", "context", "url"},  # options of httpx and botocore
}


def strings(nodes):
    return [node for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def keys_in(tree):
    """What is read or written as a key, or listed under a name such as `cap_fields`."""
    for node in ast.walk(tree):
        match node:
            case ast.Dict(keys=keys):
                yield from keys
            case (
                ast.Subscript(slice=key)
                | ast.Call(func=ast.Attribute(attr="get" | "pop" | "setdefault"), args=[key, *_])
            ):
                yield key
            case ast.Call(func=ast.Name(id="without"), args=keys):
                yield from keys
            case (
                ast.AnnAssign(target=ast.Name(id=name), value=value)
                | ast.Assign(targets=[ast.Name(id=name)], value=value)
            ):
                yield from ast.walk(value) if value and "field" in name.lower() else ()


def looked_for(tree):
    return (
        node.left
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn)
    )


WIRE_FIELDS = {
    key.value
    for file in (SOURCE / "formats").rglob("*.py")
    if file.name != "schemas.py"
    for key in strings(keys_in(ast.parse(file.read_bytes())))
} - {*FORMATS, *get_args(Role)} | {"system"}


def leaks(code, part):
    """A plain word counts where it is a key. A name such as `tool_calls` or `toolUse` counts anywhere."""
    tree, foreign = ast.parse(code), WIRE_FIELDS - USAGE - OUR_OWN_KEYS.get(part, set())
    compounds = [node for node in strings(ast.walk(tree)) if re.search("_|[a-z][A-Z]", node.value)]
    return {node.value for node in [*strings(keys_in(tree)), *strings(looked_for(tree)), *compounds]} & foreign


def test_no_field_name_of_a_wire_format_stands_outside_formats():
    files = [file for file in SOURCE.rglob("*.py") if part_of(file) not in ("formats", "testing")]
    files = [file for file in files if file.parent != SOURCE / "report" / "readers"]  # of other programs' logs
    found = {str(file.relative_to(SOURCE)): leaks(file.read_bytes(), part_of(file)) for file in files}
    assert not {file: names for file, names in found.items() if names}, "ask a Format, or extend OUR_OWN_KEYS"


@pytest.mark.parametrize(
    "code",
    [
        'message["content"]',
        'message.get("role")',
        '"choices" in reply',
        '{**request, "instructions": text}',
        'without(request, "thinking")',
        'caps = ("max_completion_tokens",)',
    ],
)
def test_a_field_name_would_be_noticed_in_any_package(code):
    assert all(leaks(code, part) for part in PARTS)


def test_no_pattern_repeats_a_group_possessively():
    """Python 3.11 before 3.11.5 gets those wrong. An atomic group says the same."""
    assert [
        file.name for file in SOURCE.rglob("*.py") if re.search(r"(?<!\\)\)(?:[*+?]|\{[\d,]+\})\+", file.read_text())
    ] == []


def test_the_simulated_provider_shares_no_logic_with_what_it_judges():
    assert imported_by("testing") == {"jsonio"}


@pytest.mark.parametrize("code", ["import contextkeel", "from contextkeel import Keel; Keel()"])
def test_starting_loads_nothing_heavy(code):
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "contextkeel" in loaded
    assert {kind: names & loaded for kind, names in HEAVY.items() if names & loaded} == {}
