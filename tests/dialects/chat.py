import json

import httpx2
import openai

from dialects.base import SCHEMA, Dialect, as_text, canned_transport


class Chat(Dialect):
    path = "/v1/chat/completions"

    def assistant(self, text, calls, thinking, at):
        message = {"role": "assistant", "content": text or None}
        if calls:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": n, "arguments": as_text(a)}} for id, n, a in calls
            ]
        return [{**message, "reasoning_content": thinking} if thinking else message]

    def results(self, results):
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, _, text in results]

    def tools(self, names):
        return {"tools": [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in names]}

    def request(self, prompts, items, fields):
        return {"messages": [*({"role": "system", "content": prompt} for prompt in prompts), *items], **fields}

    def canned_clients(self, content_type, pieces):
        """Official clients that get this reply to every request."""
        options = {"base_url": "http://provider.test/v1", "api_key": "key"}
        transport = canned_transport(httpx2, content_type, pieces)
        return {
            "sync": openai.OpenAI(**options, http_client=httpx2.Client(transport=transport)),
            "async": openai.AsyncOpenAI(**options, http_client=httpx2.AsyncClient(transport=transport)),
        }

    def read_reply(self, client, request, stream):
        """The body is read but not parsed, which the SDK would do alike with and without us."""
        call = client.chat.completions.with_streaming_response.create(**request, stream=stream)

        async def read_async():
            async with call as response:
                await response.read()

        if isinstance(client, openai.AsyncOpenAI):
            return read_async()
        with call as response:
            return response.read()

    def heard_whole(self, body):
        message = body["choices"][0]["message"]
        return message["content"], json.loads(message["tool_calls"][0]["function"]["arguments"])

    def heard_in(self, event):
        delta = event["choices"][0]["delta"] if event.get("choices") else {}
        calls = delta.get("tool_calls", ())
        return delta.get("content") or "", "".join(call["function"].get("arguments", "") for call in calls)
