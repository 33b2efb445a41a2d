import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from contextkeel import Fallback, Keel, Pin, Retry, Shorten
from contextkeel.cli import main
from contextkeel.errors import SettingsError
from contextkeel.proxy.config_loading import load_config
from contextkeel.settings import Notes
from contextkeel.stores import default_store_path

UPSTREAM = "http://127.0.0.1:9/v1"
FULL = f"""\
upstream = "{UPSTREAM}"
budget = 60_000
short_system = "Be brief."

[pin]
keywords = ["退款"]

[notes]
max_tokens = 500

[retry]
attempts = 4

[results.fetch]
max_tokens = 2000

[[fallbacks]]
model = "spare"
base_url = "http://127.0.0.1:10/v1"
api_key_env = "SPARE_API_KEY"

[models."gpt-4.1*"]
budget = 200_000
summarizer = "small"
retry.buffered = true
fallbacks = []
"""
SPARE = {"SPARE_API_KEY": "spare-secret"}


@pytest.fixture
def load(tmp_path):
    def load(text="", environment=SPARE, *, no_summary=False, **flags):
        file = tmp_path / "keel.toml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config({"upstream": UPSTREAM, **flags}, environment, file, no_summary=no_summary)

    return load


def test_a_file_gives_the_settings_that_keel_takes(load):
    assert load(FULL).keel_arguments("other") == {
        "budget": 60_000,
        "short_system": "Be brief.",
        "pin": Pin(keywords=["退款"]),
        "notes": Notes(max_tokens=500),
        "retry": Retry(attempts=4),
        "results": {"fetch": Shorten(max_tokens=2000)},
        "fallbacks": [Fallback("spare", "http://127.0.0.1:10/v1", "spare-secret")],
    }


def test_a_models_section_merges_tables_and_replaces_lists(load):
    settings = Keel(**load(FULL).keel_arguments("gpt-4.1-mini")).settings
    assert (settings.budget, settings.retry, settings.fallbacks) == (200_000, Retry(attempts=4, buffered=True), [])
    assert settings.pin == Pin(keywords=["退款"])


def test_a_model_takes_its_own_section_or_else_the_longest_pattern(load):
    config = load("".join(f'[models."{name}"]\n' for name in ("gpt*", "gpt-4*", "gpt-4o", "*[1m]")))
    models = ("gpt-4o", "gpt-4o-mini", "gpt-5", "opus[1m]", "llama-1", "")
    assert [config.section_for(model) for model in models] == ["gpt-4o", "gpt-4*", "gpt*", "*[1m]", "", ""]


def test_flags_outrank_the_environment_which_outranks_the_file(load):
    environment = {"CONTEXTKEEL_BUDGET": "20", "CONTEXTKEEL_WINDOW": "200", "CONTEXTKEEL_MAX_ROUNDS": ""}
    config = load("budget = 10\nwindow = 100\nmax_rounds = 1", environment, budget=30)
    assert config.keel_arguments("m") == {"budget": 30, "window": 200, "max_rounds": 1}


def test_the_environment_reaches_into_sections_and_names_the_file(tmp_path):
    (file := tmp_path / "keel.toml").write_text("retry.attempts = 2")
    names = {"CONFIG": str(file), "UPSTREAM": UPSTREAM, "RETRY_STALL_S": "1.5", "PIN_TOOLS": "a, b", "SHADOW": "1"}
    others = {"SERVICE_HOST": "", "SERVICE_PORT": "", "PORT_80_TCP": "", "TEST_URL": "", "SPARE_KEY": ""}
    others["PORT"] = "tcp://192.0.2.1:80"  # from Kubernetes
    config = load_config({}, {f"CONTEXTKEEL_{name}": value for name, value in (names | others).items()})
    assert (config.shadow, config.port) == (True, 8787)
    assert config.keel_arguments("m") == {"retry": Retry(attempts=2, stall_s=1.5), "pin": Pin(tools=["a", "b"])}


def test_no_summary_holds_for_every_model(load):
    config = load(FULL, no_summary=True)
    assert [config.keel_arguments(model)["summarizer"] for model in ("gpt-4.1", "other")] == [None, None]


@pytest.mark.parametrize("value", ['"none"', '"None"', "false"])
def test_none_is_not_taken_for_the_name_of_a_summarizer(load, value):
    assert load(f"summarizer = {value}").keel_arguments("m") == {"summarizer": None}


def test_where_the_store_is(load, tmp_path):
    assert load().store == str(default_store_path())
    assert load(store="memory").store is None
    assert load('store = "state/cuts.db"').store == str(tmp_path / "state/cuts.db")
    assert load('store = "redis://127.0.0.1:9"').store == "redis://127.0.0.1:9"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(load, encoding, ending):
    assert load(FULL.replace("\n", ending).encode(encoding)) == load(FULL)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budgt = 1", "keel.toml: budgt is not a setting. Did you mean budget?"),
        ("max-rounds = 1", "Did you mean max_rounds?"),
        ("[retry]\natempts = 1", "retry.atempts is not a setting. Did you mean attempts?"),
        ("[retry]\nport = 1", "port belongs above the first [section]"),
        ("attempts = 1", "It belongs under [retry]"),
        ("[models.gpt-4.1]\nbudget = 1", 'in quotes: [models."gpt-4.1"]'),
        ("[models]\nbudget = 1", "models takes one section for each name"),
        ("[models.m]\nupstream = 'x'", "models.m.upstream is not a setting"),
        ("[fallbacks]\nmodel = 'm'", "start each one with [[fallbacks]]"),
        ("[[fallbacks]]\nwindow = 1", "each of fallbacks needs a model"),
        ("[[fallbacks]]\nmodel = 'm'\napi_key_env = 'NO_SUCH_KEY'", "NO_SUCH_KEY, which is not set"),
        ("[[fallbacks]]\nmodel = 'm'\nbase_url = 'spare.example'", "base_url of fallback 'm'"),
        ("budget = '60k'", 'budget must be a whole number, not "60k"'),
        ("budget = 60.000", "budget must be a whole number"),
        ("budget = true", "budget must be a whole number, not true"),
        ("retry.buffered = 'false'", "retry.buffered must be true or false"),
        ("pin.tools = 'lookup'", "pin.tools must be a list"),
        ("results.fetch.max_tokens = 0", "in [results.fetch]: results.max_tokens must be"),
        ("budget = 9\n[models.m]\nwindow = 8", "in [models.m]: budget (9) is above window (8)"),
        ("[models.m]\nstrategy = 'trim'", "in [models.m]: strategy must be one of"),
        ("port = 70000", "port must be from 0 to 65535"),
        ("keep_alive_s = nan", "keep_alive_s must be above 0"),
        ('store = "C:\\temp\\new.db"', "'single quotes'"),
        ('store = "C:\\Users\\me.db"', "'single quotes'"),
        ("\nstrategy = “score”", "line 2, column 12). The character there is LEFT DOUBLE QUOTATION MARK"),
        ("strategy = score", "Text needs quotes"),
        ("\npin.keywords = ['退款']".encode("gbk"), "line 2 is not UTF-8"),
        pytest.param("a = " + "[" * 9000, "nested too deeply", id="nested"),
        pytest.param("#" * 2**21, "larger than 1 MB", id="large"),
    ],
)
def test_a_mistake_in_the_file_is_named(load, text, message):
    with pytest.raises(SettingsError) as caught:
        load(text)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CONTEXTKEEL_BUDGET", "60k", "CONTEXTKEEL_BUDGET must be a whole number"),
        ("CONTEXTKEEL_FALLBACKS", "spare", "Put the fallbacks section in the file"),
        ("CONTEXTKEEL_ACESS_TOKEN", "t", "Did you mean CONTEXTKEEL_ACCESS_TOKEN"),
        ("CONTEXTKEEL_ACCESS_TOKEN", "", "not empty"),
    ],
)
def test_a_mistake_in_the_environment_is_named(load, variable, value, message):
    with pytest.raises(SettingsError, match=message):
        load("", {variable: value})


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "localhost.example"])
def test_any_address_but_loopback_needs_an_access_token(load, host):
    with pytest.raises(SettingsError, match="needs an access token"):
        load(host=host)
    assert load("", {"CONTEXTKEEL_ACCESS_TOKEN": "t"}, host=host).access_token == "t"


@pytest.mark.parametrize(
    "text",
    [
        "access_token = 'a hunter2'",
        "access_token = hunter2",
        "[[fallbacks]]\nmodel = 'm'\napi_key_env = 'sk-hunter2'",
        "[[fallbacks]]\nmodel = 'm'\napi_key = ['hunter2']",
        "fallbacks = ['hunter2']",
        "upstream = 'https://me:hunter2@example.com'",
        "upstream = 'example.com?key=hunter2'",
    ],
)
def test_no_error_repeats_a_secret(tmp_path, text):
    (file := tmp_path / "keel.toml").write_text(text)
    with pytest.raises(SettingsError) as caught:
        load_config({}, {} if "upstream" in text else {"CONTEXTKEEL_UPSTREAM": UPSTREAM}, file)
    assert "hunter2" not in str(caught.value)


def test_a_worker_can_be_handed_the_settings_and_a_log_shows_no_secret(load):
    config = load(FULL, access_token="secret", store="redis://:secret@127.0.0.1:9", upstream=f"{UPSTREAM}?key=secret")
    assert pickle.loads(pickle.dumps(config)) == config
    assert "secret" not in repr(config)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give --upstream URL"),
        (["--upstream", "localhost:9"], "upstream must be an http:// or https://"),
        (["--upstream", f"{UPSTREAM}/chat/completions"], "leave /chat/completions off its end"),
        (["--upstream", UPSTREAM, "--window", "8", "--budget", "9"], "budget (9) is above window (8)"),
        (["--upstream", UPSTREAM, "--config", "absent.toml"], "absent.toml: cannot be read"),
    ],
)
def test_the_command_explains_a_mistake_in_one_line(capsys, arguments, message):
    with pytest.raises(SystemExit, match="1"):
        main(["serve", *arguments])
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_command_hands_its_flags_and_variables_to_the_server(monkeypatch):
    served = []
    monkeypatch.setattr("contextkeel.proxy.server.serve", served.append)
    monkeypatch.setenv("CONTEXTKEEL_NO_SUMMARY", "1")
    with pytest.raises(SystemExit, match="0"):
        main(f"serve --upstream {UPSTREAM} --port 0 --window 9 --budget 8 --store a.db --workers 2 --shadow".split())
    [config] = served
    assert (config.upstream, config.port, config.store, config.workers, config.shadow) == (UPSTREAM, 0, "a.db", 2, True)
    assert config.keel_arguments("m") == {"window": 9, "budget": 8, "summarizer": None}


def test_without_the_extra_the_command_says_what_to_install():
    program = "import sys; sys.modules['aiohttp'] = None; from contextkeel.cli import main; main(['serve'])"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("contextkeel: serve needs an extra: pip install '.[proxy]'")


def test_help_loads_no_server():
    command = [sys.executable, "-X", "importtime", "-m", "contextkeel", "serve", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--no-summary" in done.stdout
    assert "aiohttp" not in done.stderr and "contextkeel.proxy" not in done.stderr


def test_the_manuals_example_loads(load):
    manual = (Path(__file__).parents[2] / "docs" / "proxy.md").read_text(encoding="utf-8")
    config = load(manual.split("```toml")[1].split("```")[0])
    assert [config.keel_arguments(model)["budget"] for model in ("gpt-4.1-mini", "other")] == [200_000, 60_000]
