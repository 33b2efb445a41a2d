import json

import httpx

from dialects.base import SCHEMA, Dialect, as_object, canned_transport


class Ollama(Dialect):
    """As its Python client sends it: with no ids."""

    path, checks_pairing = "/api/chat", False

    def user(self, text):
        return {"role": "user", "content": text if isinstance(text, str) else "\n\n".join(text)}

    def parts(self, *texts):
        return list(texts)

    def assistant(self, text, calls, thinking, at):
        message = {"role": "assistant", "content": text}
        if calls:
            message["tool_calls"] = [{"function": {"name": name, "arguments": as_object(a)}} for _, name, a in calls]
        return [{**message, "thinking": thinking} if thinking else message]

    def results(self, results):
        return [{"role": "tool", "tool_name": name, "content": text} for _, name, text in results]

    def tools(self, names):
        return {"tools": [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in names]}

    def request(self, prompts, items, fields):
        system = [{"role": "system", "content": prompt} for prompt in prompts]
        return {"messages": [*system, *items], "keep_alive": "5m", **fields}

    def output_cap(self, tokens):
        return {"options": {"num_predict": tokens}}

    def on_the_wire(self, request, stream=None):
        return self.path, {**request, "stream": bool(stream)}

    def canned_clients(self, content_type, pieces):
        import ollama  # the oldest dependencies are tested without it

        options = {"host": "http://provider.test", "transport": canned_transport(httpx, content_type, pieces)}
        return {"sync": ollama.Client(**options), "async": ollama.AsyncClient(**options)}

    def read_reply(self, client, request, stream):
        """Through the SDK's HTTP client, since its own parsing, alike with and without us, would drown the figure."""
        return client._client.request("POST", self.path, json={**request, "stream": stream})

    def heard(self, content, stream):
        pieces = [json.loads(line) for line in content.splitlines()]
        if any("error" in piece for piece in pieces):
            return None
        assert [piece["done"] for piece in pieces] == [False] * (len(pieces) - 1) + [True]
        calls = [call for piece in pieces for call in piece["message"].get("tool_calls", ())]
        assert len(calls) <= 1
        text = "".join(piece["message"]["content"] for piece in pieces)
        return text, calls[0]["function"]["arguments"] if calls else None

    def frames(self, content):
        return content.splitlines(keepends=True)
