import json

import httpx2

from dialects.base import SCHEMA, Dialect, as_object, canned_transport


class Gemini(Dialect):
    history_field, system_role, reply_role = "contents", None, "model"

    def user(self, text):
        return {"role": "user", "parts": self.parts(text) if isinstance(text, str) else text}

    def parts(self, *texts):
        return [{"text": text} for text in texts]

    def assistant(self, text, calls, thinking, at):
        """Calls have no ids, as most models write them."""
        said = self.parts(text) if text else []
        asked = [{"functionCall": {"name": name, "args": as_object(a)}} for _, name, a in calls]
        if thinking and (asked or said):
            (asked or said)[0]["thoughtSignature"] = "c2lnbmVk"
        thoughts = [{"text": thinking, "thought": True}] if thinking else []
        return [{"role": "model", "parts": [*thoughts, *said, *asked]}]

    def results(self, results):
        return [self.user([{"functionResponse": {"name": n, "response": {"output": text}}} for _, n, text in results])]

    def tools(self, names):
        return {"tools": [{"functionDeclarations": [{"name": name, "parameters": SCHEMA} for name in names]}]}

    def request(self, prompts, items, fields):
        system = {"systemInstruction": {"parts": self.parts(*prompts)}} if prompts else {}
        return {**system, "contents": list(items), **fields}

    def output_cap(self, tokens):
        return {"generationConfig": {"maxOutputTokens": tokens}}

    def on_the_wire(self, request, stream=None):
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        body = {name: value for name, value in request.items() if name != "model"}
        return f"/v1beta/models/{request['model']}:{method}", body

    def last_text(self, message):
        return message["parts"][-1]["text"]

    def result_text(self, item):
        return item["parts"][0]["functionResponse"]["response"]["output"]

    def canned_clients(self, content_type, pieces):
        transport = canned_transport(httpx2, content_type, pieces)
        senders = {"client_args": {"transport": transport}, "async_client_args": {"transport": transport}}
        from google import genai  # the oldest dependencies are tested without it

        self._client = genai.Client(api_key="key", http_options={"base_url": "http://provider.test", **senders})
        return {"sync": self._client, "async": self._client.aio}

    def read_reply(self, client, request, stream):
        """The body is read but not parsed, which the SDK would do alike with and without us."""
        api, (path, body) = client._api_client, self.on_the_wire(request, stream)
        asked = api._build_request("post", path.removeprefix("/v1beta/"), body)

        async def read_async():
            response = await api._async_request(asked, stream=stream)
            return await response.response_stream.aread() if stream else None

        if not hasattr(client, "aio"):
            return read_async()
        response = api._request(asked, stream=stream)
        return response.response_stream.read() if stream else None

    def heard_whole(self, body):
        text, arguments = self.heard_in(body)
        return text, json.loads(arguments)

    def heard_in(self, event):
        parts = event["candidates"][0]["content"]["parts"]
        calls = [json.dumps(part["functionCall"]["args"]) for part in parts if "functionCall" in part]
        return "".join(part.get("text", "") for part in parts if not part.get("thought")), "".join(calls)
