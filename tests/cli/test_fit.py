import json
import stat
import subprocess
import sys
from importlib.metadata import version

import pytest
from cli.commands import EXAMPLES, errand, json_lines, refusal, run, save
from histories import ALL_FORMATS

from contextkeel import Keel
from contextkeel.testing import judge


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_it_prints_the_librarys_view_and_reports_on_standard_error(tmp_path, format):
    request = errand(format).user("谢谢").request
    _, out, err = run("fit", save(tmp_path, request), "--budget", 800)
    fitted = Keel(budget=800).fit(request)
    assert json.loads(out) == fitted.request != request
    assert judge(json.loads(out), format, window=900).ok and "card_7731" in out and "谢谢" in out
    assert f"Cut from {fitted.report.tokens_before:,} to {fitted.report.tokens_after:,} tokens" in err


@pytest.mark.parametrize("name", ["shop.json", "shop-zh.json"])
def test_the_examples_keep_what_their_last_question_asks_about(name):
    assert "card_7731" in run("fit", EXAMPLES / name, "--budget", 900).out
    assert "card_7731" not in run("fit", EXAMPLES / name, "--budget", 900, "--strategy", "truncate").out


def test_a_request_that_fits_or_has_no_known_limit_is_unchanged(tmp_path):
    path = save(tmp_path, request := {**errand().request, "unknown": {"kept": [1.5, None]}})
    for limit, report in ((["--window", 100_000], "Nothing was cut"), ([], "no limit is known")):
        _, out, err = run("fit", path, *limit)
        assert json.loads(out) == request and report in err


def test_the_output_has_the_shape_of_the_input(tmp_path):
    request, messages = errand().request, errand().items
    view, bare = (Keel(budget=800).fit(each).request for each in (request, {"messages": messages}))

    def fitted(content):
        return run("fit", save(tmp_path, content), "--budget", 800).out

    assert json.loads(fitted(messages)) == bare["messages"]
    assert fitted(json_lines(messages)) == json_lines(bare["messages"])
    assert fitted(json_lines([request, messages])) == json_lines([view, bare["messages"]])
    assert json.loads(fitted([request, request])) == [view, view]


def test_an_output_file_is_private_and_survives_a_failure(tmp_path):
    path, target = save(tmp_path, errand().request), tmp_path / "view.json"
    assert run("fit", path, "--budget", 800, "-o", target).out == ""
    written = target.read_bytes()
    assert "card_7731" in written.decode() and stat.S_IMODE(target.stat().st_mode) == 0o600
    assert "tool schemas" in refusal("fit", path, "--budget", 20, "-o", target)
    assert target.read_bytes() == written


@pytest.mark.parametrize(("command", "option"), [("fit", "-o"), ("inspect", "--html"), ("compare", "--html")])
def test_no_command_writes_over_its_log(tmp_path, command, option):
    path = save(tmp_path, errand().request)
    (link := tmp_path / "link").symlink_to(path)
    assert "is the input itself" in refusal(command, path, option, link)
    assert "there is no folder" in refusal(command, path, option, tmp_path / "absent" / "out")
    assert json.loads(path.read_bytes()) == errand().request


@pytest.mark.parametrize(
    "words",
    [
        "fit --budget 0",
        "fit --strategy best",
        "fit --format cohere",
        "inspect --window -1",
        "inspect --price 3",
        "inspect --price nan,1",
        "compare --budget -5",
        "compare --save 0.3",
        "compare --save 100",
        "compare --notes-model m",
        "compare --base-url localhost --notes-model m",
    ],
)
def test_a_bad_option_is_named(words):
    command, option, *values = words.split()
    assert option.removeprefix("--") in refusal(command, EXAMPLES / "shop.json", option, *values)


def test_the_version_is_the_installed_one():
    assert run("--version").out == f"contextkeel {version('contextkeel')}\n"


def test_help_loads_nothing_heavy():
    script = "import sys, atexit; atexit.register(lambda: print(*sys.modules)); import contextkeel.__main__"
    out = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True).stdout
    assert {"fit", "inspect", "compare", "runs"} <= set(out.split())
    assert not {"openai", "httpx2", "aiohttp", "toktok", "genai_prices", "contextkeel.keel"} & set(out.split())
