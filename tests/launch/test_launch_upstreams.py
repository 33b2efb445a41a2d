"""Which upstream each client is found to use. Nothing is sent: a proxy's URL is shown as <its upstream>."""

import json
from pathlib import Path

import pytest

from contextkeel.errors import SettingsError
from contextkeel.launch.clients import client_for
from contextkeel.launch.command import Command


@pytest.fixture
def redirect(tmp_path, monkeypatch):
    """`files` are under the home folder, and the current folder is its `project`."""

    def redirect(line, files=None, program="", **variables):
        name, *arguments = line.split()
        for path, content in {"project/.git": "", name: f"#!/bin/sh\n{program}", **(files or {})}.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(content if isinstance(content, str) else json.dumps(content))
        (tmp_path / name).chmod(0o700)
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.chdir(tmp_path / "project")
        command = Command(str(tmp_path / name), arguments, variables, tmp_path, "<{}>".format)
        client_for(command.program).redirect(command)
        return command

    return redirect


def claude_url(url):
    return {"env": {"ANTHROPIC_BASE_URL": url}}


USER, LOCAL = (
    {".claude/settings.json": claude_url("user")},
    {"project/.claude/settings.local.json": claude_url("local")},
)


@pytest.mark.parametrize(
    ("line", "files", "upstream"),
    [
        ("claude", USER, "user"),
        ("claude -p hi", USER | LOCAL, "local"),
        ("claude --setting-sources user", USER | LOCAL, "user"),
        ("claude --settings=../own.json", USER | {"own.json": claude_url("given")}, "given"),
    ],
)
def test_claude(redirect, line, files, upstream):
    flag, file, *rest = redirect(line, files, ANTHROPIC_BASE_URL="exported").arguments
    assert (flag, json.loads(Path(file).read_text())) == ("--settings", claude_url(f"<{upstream}>"))
    assert rest == [word for word in line.split()[1:] if not word.startswith("--settings")]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, {"ANTHROPIC_BASE_URL": "<https://api.anthropic.com>", "ENABLE_TOOL_SEARCH": "true"}),
        ({"ANTHROPIC_BASE_URL": "exported"}, {"ANTHROPIC_BASE_URL": "<exported>"}),
    ],
)
def test_claude_needs_only_variables_where_its_settings_name_no_url(redirect, variables, expected):
    command = redirect("claude --settings {}", **variables)
    assert (command.environment, command.arguments) == (expected, ["--settings", "{}"])


def test_claude_keeps_the_given_settings(redirect):
    _, file = redirect('claude --settings {"model":"m"}', USER).arguments
    assert json.loads(Path(file).read_text()) == {"model": "m", **claude_url("<user>")}


def test_a_folder_chooses_claudes_upstream_once_it_is_trusted(redirect, tmp_path):
    with pytest.raises(SettingsError, match="trust"):
        redirect("claude", LOCAL)
    state = {".claude.json": {"projects": {str(tmp_path / "project"): {"hasTrustDialogAccepted": True}}}}
    assert redirect("claude", LOCAL | state).environment["ANTHROPIC_BASE_URL"] == "<local>"


PROVIDERS = {
    ".codex/config.toml": "model_providers.own.base_url = 'own'",
    ".codex/w.config.toml": "model_provider = 'own'",
}


@pytest.mark.parametrize(
    ("line", "status", "override"),
    [
        ("codex", "Logged in using ChatGPT", 'openai_base_url="<https://chatgpt.com/backend-api/codex>"'),
        ("codex", "Logged in using an API key - sk-***", 'openai_base_url="<https://api.openai.com/v1>"'),
        ("codex exec -c openai_base_url=given", "", 'openai_base_url="<given>"'),
        ("codex -p w", "", 'model_providers.own.base_url="<own>"'),
        ('codex -cmodel_provider="own"', "", 'model_providers.own.base_url="<own>"'),
    ],
)
def test_codex(redirect, line, status, override):
    assert redirect(line, PROVIDERS, program=f"echo '{status}' >&2").option("-c") == override


def test_opencode(redirect):
    def model(provider, package, url=""):
        return json.dumps(
            {"id": "m", "providerID": provider, "api": {"npm": f"@ai-sdk/{package}", "url": url}}, indent=2
        )

    models = [model("own", "openai", "outranked"), model("listed", "openai-compatible", "listed")]
    models += [model("anthropic", "anthropic"), model("cohere", "cohere", "another format")]
    files = {"debug": {"provider": {"own": {"options": {"baseURL": "own"}}}}, "models": "\nname\n".join(models)}
    command = redirect("opencode", files, program='/bin/cat "../$1"', OPENCODE_CONFIG_CONTENT='{"model": "own/m"}')
    assert json.loads(command.environment["OPENCODE_CONFIG_CONTENT"]) == {
        "model": "own/m",
        "provider": {
            "own": {"options": {"baseURL": "<own>"}},
            "listed": {"models": {"m": {"provider": {"api": "<listed>"}}}},
            "anthropic": {"models": {"m": {"provider": {"api": "<https://api.anthropic.com/v1>"}}}},
        },
    }


QWEN = {".qwen/settings.json": '// mine\n{"security": {"auth": {"selectedType": "openai", "baseUrl": "http://saved"}}}'}
DOTENV = {"project/.env": "export OPENAI_BASE_URL='dotenv'"}


@pytest.mark.parametrize(
    ("line", "files", "variables", "upstream"),
    [
        ("qwen", QWEN, {}, "http://saved"),
        ("qwen", QWEN | DOTENV, {}, "dotenv"),
        ("qwen", DOTENV, {"OPENAI_BASE_URL": "exported"}, "exported"),
        ("qwen --openai-base-url given", QWEN | DOTENV, {}, "given"),
    ],
)
def test_qwen(redirect, line, files, variables, upstream):
    command = redirect(line, files, **variables)
    assert (command.environment["OPENAI_BASE_URL"], command.arguments) == (f"<{upstream}>", [])


@pytest.mark.parametrize(
    ("line", "files", "expected"),
    [
        ("aider", {}, {"OPENAI_BASE_URL=<exported>", "ANTHROPIC_API_BASE=<https://api.anthropic.com>"}),
        ("aider", {".env": "OPENAI_API_BASE=home", "project/.env": "OPENAI_API_BASE=own"}, {"OPENAI_BASE_URL=<own>"}),
        ("aider", {".aider.conf.yml": "openai-api-base: saved\nset-env: A=1"}, {"OPENAI_BASE_URL=<saved>", "A=1"}),
        ("aider --set-env OPENAI_API_BASE=given", {}, {"OPENAI_BASE_URL=<given>"}),
    ],
)
def test_aider(redirect, line, files, expected):
    command = redirect(line, files, OPENAI_API_BASE="exported")
    assert expected <= set(json.loads(command.environment["AIDER_SET_ENV"])) and command.arguments == []


GEMINI = "https://generativelanguage.googleapis.com"
GEMINI_DOTENV = {"project/.env": "GOOGLE_GEMINI_BASE_URL=folders\n"}


def gemini_auth(kind):
    return {".gemini/settings.json": {"security": {"auth": {"selectedType": kind}}}}


@pytest.mark.parametrize(
    ("line", "files", "variables", "upstream"),
    [
        ("gemini", gemini_auth("gemini-api-key"), {}, GEMINI),
        ("gemini", GEMINI_DOTENV, {"GOOGLE_GEMINI_BASE_URL": "exported"}, "exported"),
        ("gemini --skip-trust", GEMINI_DOTENV, {}, "folders"),
        ("gemini --skip-trust --ignore-env", GEMINI_DOTENV, {}, GEMINI),
        ("gemini", GEMINI_DOTENV | {".gemini/trustedFolders.json": {"/": "TRUST_FOLDER"}}, {}, "folders"),
        ("gemini", GEMINI_DOTENV | {".gemini/trustedFolders.json": {"/": "DO_NOT_TRUST"}}, {}, GEMINI),
        ("gemini", gemini_auth("vertex-ai"), {"GOOGLE_CLOUD_LOCATION": "r1"}, "https://r1-aiplatform.googleapis.com"),
        ("gemini", {}, {"GOOGLE_GENAI_USE_VERTEXAI": "true"}, "https://aiplatform.googleapis.com"),
    ],
)
def test_gemini(redirect, line, files, variables, upstream):
    name = "GOOGLE_VERTEX_BASE_URL" if "aiplatform" in upstream else "GOOGLE_GEMINI_BASE_URL"
    assert redirect(line, files, **variables).environment == variables | {name: f"<{upstream}>"}


def test_another_command_gets_no_variable_that_outranks_its_own(redirect):
    anthropic = dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), "<https://api.anthropic.com>")
    others = {**anthropic, "GOOGLE_GEMINI_BASE_URL": f"<{GEMINI}>"}
    assert redirect("mine", OPENAI_API_BASE="own").environment == {"OPENAI_API_BASE": "<own>", **others}


@pytest.mark.parametrize(
    ("line", "files", "cause"),
    [
        ("claude", {".claude/settings.json": '{"key": secret'}, "settings.json does not hold JSON"),
        ("claude", {".claude/settings.json": {"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}}, "CLAUDE_CODE_USE_BEDROCK"),
        ("codex", {}, "codex login"),
        ("codex --oss", {}, "model_providers"),
        ("gemini", GEMINI_DOTENV, "trust this folder"),
        ("gemini", gemini_auth("oauth-personal"), "not with oauth-personal"),
        ("opencode", {}, "opencode debug config"),
        ("qwen --auth-type gemini", {}, "not gemini"),
        ("qwen", DOTENV | {".qwen/settings.json": {"security": {"folderTrust": {"enabled": True}}}}, "trusted"),
        ("aider", {".aider.conf.yml": "key: [secret"}, "does not hold YAML"),
        ("mine", DOTENV, "Export OPENAI_BASE_URL"),
    ],
)
def test_an_upstream_is_never_guessed(redirect, line, files, cause):
    with pytest.raises(SettingsError, match=cause) as raised:
        redirect(line, files, program="exit 1")
    assert "secret" not in str(raised.value)
