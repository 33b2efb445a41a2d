"""The manual's pages, and a place to run their examples."""

import re
import sys
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^ *```$", re.MULTILINE | re.DOTALL)


def examples(page, language="python"):
    """Each block that is marked so, after blank lines that keep its line numbers right in a traceback."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, block.start("code")) + re.sub(f"(?m)^{block['indent']}", "", block["code"])
        for block in FENCE.finditer(text)
        if block["language"] == language
    ]


@contextmanager
def reader_of(page, provider, folder):
    """Gives a function that runs an example as the page's reader would, with every SDK pointed at `provider`."""
    module = ModuleType("example")

    def run(code):
        exec(compile(code, page, "exec"), vars(module))
        return module

    with provider.serve() as url, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setitem(sys.modules, "example", module)  # type hints are looked up there
        patch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        patch.setenv("ANTHROPIC_BASE_URL", url)
        patch.setenv("GOOGLE_GEMINI_BASE_URL", url)
        patch.setenv("GOOGLE_API_KEY", "test")
        patch.setenv("NO_GCE_CHECK", "true")
        for name in ("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE"):
            patch.delenv(name, raising=False)
        patch.setenv("OPENAI_API_KEY", "test")
        patch.setenv("ANTHROPIC_API_KEY", "test")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.delenv("OPENAI_API_BASE", raising=False)  # LangChain would prefer it
        for prefix in ("LANGSMITH", "LANGCHAIN"):
            patch.setenv(f"{prefix}_TRACING_V2", "false")
        yield run
