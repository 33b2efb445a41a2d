import json
import os

import boto3
import httpx2
from botocore.awsrequest import AWSResponse
from botocore.eventstream import EventStreamBuffer

from dialects.base import SCHEMA, Dialect, as_object

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
ACCESS_KEY, SECRET_KEY, SESSION_TOKEN = "AKIDMADEUP", "made-up-secret", "made-up-session"
NOWHERE = "https://127.0.0.1:1"  # for clients whose handler answers in place of the network
_session = boto3.Session(ACCESS_KEY, SECRET_KEY, SESSION_TOKEN, "us-east-1")


def bedrock(url=NOWHERE, service="bedrock-runtime", **options):
    return _session.client(service, endpoint_url=url, **options)


class Pieces:
    def __init__(self, pieces):
        self.stream = lambda: iter(pieces)


def answered_by(client, answer):
    """`answer` turns a request into a status, headers and the pieces of a body."""

    def send(request, **_):
        status, headers, pieces = answer(request)
        return AWSResponse(request.url, status, headers, Pieces(pieces))

    client.meta.events.register_last("before-send", send)
    return client


def in_front_of(provider, client=None):
    """A client that reaches the simulated provider in process."""
    transport = provider.transport()

    def answer(request):
        sent = httpx2.Request(request.method, request.url, headers=dict(request.headers), content=request.body)
        response = transport.handle_request(sent)
        return response.status_code, dict(response.headers), response.stream

    return answered_by(client or bedrock(), answer)


def messages_in(content):
    buffer = EventStreamBuffer()
    buffer.add_data(content)
    return list(buffer)


class Converse(Dialect):
    def user(self, text):
        return {"role": "user", "content": self.parts(text) if isinstance(text, str) else text}

    def parts(self, *texts):
        return [{"text": text} for text in texts]

    def with_reminder(self, last, text):
        return [last | {"content": [*last["content"], *self.parts(text)]}]

    def result_text(self, item):
        return item["content"][0]["toolResult"]["content"][0]["text"]

    def assistant(self, text, calls, thinking, at):
        blocks = [{"reasoningContent": {"reasoningText": {"text": thinking, "signature": "s"}}}] if thinking else []
        blocks += self.parts(text) if text else []
        blocks += [{"toolUse": {"toolUseId": id, "name": name, "input": as_object(a)}} for id, name, a in calls]
        return [{"role": "assistant", "content": blocks}]

    def results(self, results):
        return [self.user([{"toolResult": {"toolUseId": id, "content": self.parts(text)}} for id, _, text in results])]

    def tools(self, names):
        return {"toolConfig": {"tools": [{"toolSpec": {"name": n, "inputSchema": {"json": SCHEMA}}} for n in names]}}

    def request(self, prompts, items, fields):
        """A history with calls needs some tool."""
        fields = {"modelId" if name == "model" else name: value for name, value in fields.items()}
        has_calls = any("toolUse" in block or "toolResult" in block for item in items for block in item["content"])
        system = {"system": self.parts(*prompts)} if prompts else {}
        return {**system, "messages": list(items), **(self.tools(["read"]) if has_calls else {}), **fields}

    def output_cap(self, tokens):
        return {"inferenceConfig": {"maxTokens": tokens}}

    def on_the_wire(self, request, stream=None):
        body = {name: value for name, value in request.items() if name != "modelId"}
        return f"/model/{request['modelId']}/converse{'-stream' if stream else ''}", body

    def as_read(self, items):
        """Neighbours of one role are one turn, whether they are one message or two."""
        return [(item["role"], block) for item in items for block in item["content"]]

    def canned_clients(self, content_type, pieces):
        return {"sync": answered_by(bedrock(), lambda _: (200, {"content-type": content_type}, pieces))}

    def read_reply(self, client, request, stream):
        """The body is read but not parsed, which the SDK would do alike with and without us."""
        if not stream:
            return client.converse(**request)
        return b"".join(client.converse_stream(**request)["stream"]._raw_stream.stream())

    def heard(self, content, stream):
        if not stream:
            text, call = json.loads(content)["output"]["message"]["content"]
            return text["text"], call["toolUse"]["input"]
        messages = messages_in(content)
        if any(message.headers[":message-type"] != "event" for message in messages):
            return None
        deltas = [json.loads(message.payload).get("delta", {}) for message in messages]
        arguments = "".join(delta.get("toolUse", {}).get("input", "") for delta in deltas)
        return "".join(delta.get("text", "") for delta in deltas), json.loads(arguments or "null")

    def frames(self, content):
        found, at = [], 0
        for message in messages_in(content):
            found.append(content[at : (at := at + message.prelude.total_length)])
        return found
