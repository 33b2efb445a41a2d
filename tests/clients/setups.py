"""Other ways in which the agents sign in and name their provider."""

import json
from base64 import urlsafe_b64encode

from clients.agents import KEY, Claude, Codex, Gemini, Opencode


class ClaudeWithSubscription(Claude):
    def variables(self, url):
        variables = super().variables(url) | {"ANTHROPIC_BASE_URL": url}
        variables["CLAUDE_CODE_OAUTH_TOKEN"] = variables.pop("ANTHROPIC_API_KEY")
        return variables

    def files(self, url):
        return {}


class CodexWithSubscription(Codex):
    def variables(self, url):
        return {}

    def files(self, url):
        claims = {"https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "made-up"}}
        identity = f"e30.{urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.e30"
        tokens = {"id_token": identity, "access_token": KEY, "refresh_token": KEY, "account_id": "made-up"}
        sign_in = {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2100-01-01T00:00:00Z"}
        files = super().files(url)
        files[".codex/config.toml"] += f'chatgpt_base_url = "{url}/backend-api"\n'
        return files | {".codex/auth.json": json.dumps(sign_in)}


class CodexWithProfile(Codex):
    def variables(self, url):
        return {"OWN_KEY": KEY}

    def files(self, url):
        provider = f'{{name = "Own", base_url = "{url}/own/v1", env_key = "OWN_KEY"}}'
        profile = f'model_provider = "own"\nmodel_providers.own = {provider}\n'
        return super().files(url) | {".codex/work.config.toml": profile}

    def turn(self, task, *, is_first):
        return [*super().turn(task, is_first=is_first), "--profile", "work", "-c", "model_verbosity=low"]


class GeminiWithKeyAlone(Gemini):
    def files(self, url):
        return {".gemini/settings.json": json.dumps({"privacy": {"usageStatisticsEnabled": False}})}


class OpencodeWithCatalogue(Opencode):
    def variables(self, url):
        return super().variables(url) | {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": f"{url}/v1"}

    def files(self, url):
        return {}

    def turn(self, task, *, is_first):
        return [*super().turn(task, is_first=is_first), "--model", "anthropic/claude-sonnet-5-5"]
