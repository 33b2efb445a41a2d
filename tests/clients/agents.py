"""The real coding agents: how each is set up, given a task, and made to run a command."""

import json

from contextkeel.testing import Call

KEY = "made-up-key"


class Agent:
    name: str
    guidance_file = "AGENTS.md"
    calls_tools = True

    def variables(self, url):
        """What its user would have exported to reach the provider at `url`, and to keep it quiet."""
        return {}

    def files(self, url):
        """The same, as files under the home folder."""
        return {}

    def turn(self, task, *, is_first):
        """Its arguments."""
        raise NotImplementedError

    def shell(self, command):
        """The call by which the model runs a command."""
        raise NotImplementedError

    def runs(self, script):
        """The arguments and standard input of each of its processes."""
        return [(self.turn(script.task(turn), is_first=not turn), "") for turn in range(script.turns)]


class Claude(Agent):
    name, guidance_file = "claude", "CLAUDE.md"

    def variables(self, url):
        quiet = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
        return {"ANTHROPIC_API_KEY": KEY, **dict.fromkeys(quiet, "1")}

    def files(self, url):
        return {".claude/settings.json": json.dumps({"env": {"ANTHROPIC_BASE_URL": url}})}

    def turn(self, task, *, is_first):
        return ["-p", task, *([] if is_first else ["--continue"]), "--allowedTools", "Bash,Read"]

    def shell(self, command):
        return Call("Bash", {"command": command})


class Codex(Agent):
    name = "codex"

    def variables(self, url):
        return {"CODEX_API_KEY": KEY}

    def files(self, url):
        quiet = "check_for_update_on_startup = false\nanalytics.enabled = false\nfeedback.enabled = false\n"
        # Its own sandbox cannot start inside ours.
        return {".codex/config.toml": f'openai_base_url = "{url}/v1"\nsandbox_mode = "danger-full-access"\n{quiet}'}

    def turn(self, task, *, is_first):
        return ["exec", *([] if is_first else ["resume", "--last"]), task]

    def shell(self, command):
        return Call("exec", f"text((await tools.exec_command({json.dumps({'cmd': command})})).output)", kind="custom")


class Opencode(Agent):
    name = "opencode"

    def variables(self, url):
        quiet = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        return {f"OPENCODE_DISABLE_{name}": "1" for name in quiet}

    def files(self, url):
        options = {"baseURL": f"{url}/v1", "apiKey": KEY}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"main": {}}}
        settings = {"$schema": "https://opencode.ai/config.json", "model": "own/main", "provider": {"own": provider}}
        return {".config/opencode/opencode.json": json.dumps(settings)}

    def turn(self, task, *, is_first):
        return ["run", task, *(["--title", "Audit"] if is_first else ["--continue"])]  # or it asks the model for one

    def shell(self, command):
        return Call("bash", {"command": command, "description": "Read a file"})


class Qwen(Agent):
    name, guidance_file = "qwen", "QWEN.md"

    def variables(self, url):
        return {"OWN_KEY": KEY}

    def files(self, url):
        settings = {
            "$version": 4,
            "privacy": {"usageStatisticsEnabled": False},
            "memory": {"enableManagedAutoMemory": False},
            "tools": {"shell": {"enableInteractiveShell": False}},  # its terminal can lose the end of an output
            "security": {"auth": {"selectedType": "openai"}},
            "model": {"name": "main"},
            "modelProviders": {"openai": [{"id": "main", "envKey": "OWN_KEY", "baseUrl": f"{url}/v1"}]},
        }
        return {".qwen/settings.json": json.dumps(settings)}

    def turn(self, task, *, is_first):
        return ["--yolo", "-p", task, *([] if is_first else ["--continue"])]

    def shell(self, command):
        return Call("run_shell_command", {"command": command, "is_background": False})


class Gemini(Agent):
    name, guidance_file = "gemini", "GEMINI.md"

    def variables(self, url):
        own = {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": url, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        return own | {"NO_GCE_CHECK": "true", "METADATA_SERVER_DETECTION": "none"}

    def files(self, url):
        settings = {
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "tools": {"shell": {"enableInteractiveShell": False}},  # its terminal can lose the end of an output
            "security": {"auth": {"selectedType": "gemini-api-key"}},
        }
        return {".gemini/settings.json": json.dumps(settings)}

    def turn(self, task, *, is_first):
        # With no model named, it first asks one which to use.
        return ["--yolo", "--model", "gemini-3-pro-preview", "-p", task, *([] if is_first else ["--resume", "latest"])]

    def shell(self, command):
        return Call("run_shell_command", {"command": command})


class Aider(Agent):
    """Its model has no tools, so in each step the user adds a file and asks again."""

    name, guidance_file, calls_tools = "aider", "CONVENTIONS.md", False

    def variables(self, url):
        return {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}

    def files(self, url):
        return {".env": f"OPENAI_API_BASE={url}/v1\n", ".aider.conf.yml": f"set-env: [OPENAI_API_KEY={KEY}]\n"}

    def runs(self, script):
        quiet = "--no-analytics --no-check-update --no-show-release-notes --no-git --no-pretty --yes-always"
        options = f"{quiet} --model gpt-4o --read {self.guidance_file} --max-chat-history-tokens 1000000"
        steps = (f"/add {script.file(step)}\n{script.task(script.turn_of(step))}\n" for step in range(script.steps))
        return [(options.split(), "".join(steps))]


AGENTS = {agent.name: agent for agent in (Claude(), Codex(), Opencode(), Qwen(), Gemini(), Aider())}
