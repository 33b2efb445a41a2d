import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import contextkeel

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
    *("profiles", "stores", "formats", "testing"),
]
HEAVY = {
    "SDKs": {"openai", "anthropic", "httpx", "httpx2"},
    "servers": {"aiohttp", "uvloop", "prometheus_client"},
    "database drivers": {"sqlite3", "psycopg", "redis"},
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
