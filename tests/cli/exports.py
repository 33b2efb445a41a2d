"""One conversation as each program would have logged it. The shapes follow their makers' docs and source."""

import io
import json
from datetime import UTC, datetime
from typing import NamedTuple

from cli.commands import errand, json_lines
from langchain_core.load import dumpd
from langchain_core.messages import convert_to_messages
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

MODEL, START = "gpt-4o", 1_780_000_000
REQUEST = {**errand(steps=2).request, "model": MODEL}
TOOLS = REQUEST["tools"]


class Asked(NamedTuple):
    number: int
    messages: list
    reply: dict
    input: int
    cached: int
    output: int = 21

    @property
    def at(self):
        return START + 10 * self.number

    @property
    def time(self):
        return datetime.fromtimestamp(self.at, UTC).isoformat().replace("+00:00", "Z")

    @property
    def body(self):
        return {"model": MODEL, "messages": self.messages, "tools": TOOLS}

    @property
    def response(self):
        usage = {"prompt_tokens": self.input, "completion_tokens": self.output}
        usage["prompt_tokens_details"] = {"cached_tokens": self.cached}
        return {"choices": [{"message": {**self.reply, "refusal": None}}], "usage": usage}


def calls_of(messages):
    """The cache has expired before the fourth."""
    stops = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    return [
        Asked(n, messages[:at], messages[at], 2000 + 300 * n, (n not in (0, 3)) * (1700 + 300 * n))
        for n, at in enumerate(stops)
    ]


CALLS = calls_of(REQUEST["messages"])


def langfuse(call):
    usage = {"input": call.input - call.cached, "input_cached_tokens": call.cached, "output": call.output}
    return {
        "id": f"o{call.number}",
        "traceId": "t",
        "type": "GENERATION",
        "startTime": call.time,
        "model": MODEL,
        "input": {"messages": call.messages, "tools": TOOLS},
        "output": call.reply,
        "usageDetails": {**usage, "total": call.input + call.output},
    }


def langfuse_in_storage(call):
    row = langfuse(call)
    return {
        "id": row["id"],
        "trace_id": "t",
        "type": "GENERATION",
        "provided_model_name": MODEL,
        "start_time": call.time.replace("T", " ").replace("Z", ".000000"),
        "usage_details": row["usageDetails"],
        **{name: json.dumps(row[name]) for name in ("input", "output")},
    }


def langfuse_from_langchain(call):
    def plain(message):
        return message | (
            {"tool_calls": convert_to_messages([message])[0].tool_calls} if "tool_calls" in message else {}
        )

    definitions = [{"role": "tool", "content": tool} for tool in TOOLS]
    return {**langfuse(call), "input": [*map(plain, call.messages), *definitions], "output": plain(call.reply)}


def usage_metadata(call):
    counts = {"input_tokens": call.input, "output_tokens": call.output, "total_tokens": call.input + call.output}
    return {**counts, "input_token_details": {"cache_read": call.cached}}


def langsmith(call):
    run = {"id": f"r{call.number}", "trace_id": "t", "run_type": "llm", "start_time": call.time.removesuffix("Z")}
    outputs = {"choices": call.response["choices"], "usage_metadata": usage_metadata(call)}
    return {**run, "inputs": call.body, "outputs": outputs}


def langsmith_from_langchain(call):
    *messages, reply = convert_to_messages([*call.messages, call.reply])
    reply.usage_metadata = usage_metadata(call)
    return langsmith(call) | {
        "inputs": {"messages": [list(map(dumpd, messages))]},
        "outputs": {"generations": [[{"text": reply.content, "message": dumpd(reply)}]]},
        "extra": {"invocation_params": {"model": MODEL, "tools": TOOLS}},
    }


def litellm(call):
    row = {"id": f"c{call.number}", "call_type": "acompletion", "status": "success", "startTime": call.at + 0.5}
    return {
        **row,
        "model": MODEL,
        "messages": call.messages,
        "response": call.response,
        "model_parameters": {"tools": TOOLS},
    }


def litellm_spend(call):
    row = {"request_id": f"c{call.number}", "call_type": "acompletion", "startTime": call.time, "cache_hit": "None"}
    return {**row, "model": MODEL, "messages": {}, "proxy_server_request": call.body, "response": call.response}


def in_parts(message):
    if message["role"] == "tool":
        return {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}],
        }
    parts = [{"type": "text", "content": message["content"]}] if message.get("content") else []
    parts += [{"type": "tool_call", "id": call["id"], **call["function"]} for call in message.get("tool_calls", ())]
    return {"role": message["role"], "parts": parts}


def about_span(call):
    usage = {"input_tokens": call.input, "output_tokens": call.output, "cache_read.input_tokens": call.cached}
    about = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": MODEL,
        "gen_ai.tool.definitions": json.dumps(TOOLS),
    }
    return about | {f"gen_ai.usage.{name}": count for name, count in usage.items()}


def current_attributes(call):
    system, *messages = map(in_parts, call.messages)
    return about_span(call) | {
        "gen_ai.system_instructions": json.dumps(system["parts"]),
        "gen_ai.input.messages": json.dumps(messages),
        "gen_ai.output.messages": json.dumps([in_parts(call.reply)]),
    }


def flattened(prefix, value):
    if not isinstance(value, dict | list):
        return {} if value is None else {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, item in items for name, leaf in flattened(f"{prefix}.{key}", item).items()}


def indexed_attributes(call):
    found = flattened("gen_ai.prompt", call.messages) | flattened("gen_ai.completion", [call.reply])
    return {name.replace(".function.", "."): value for name, value in found.items()} | about_span(call)


def whole_attributes(call):
    return about_span(call) | {
        "gen_ai.prompt": json.dumps(call.messages),
        "gen_ai.completion": json.dumps([call.reply]),
    }


def message_events(call):
    events = [(f"gen_ai.{message['role']}.message", message) for message in call.messages]
    events.append(("gen_ai.choice", {"message": call.reply}))
    return [(name, {"gen_ai.event.content": json.dumps(body)}) for name, body in events]


def console(attributes, events=lambda call: (), **limits):
    """By the SDK itself, with a span of the agent around the calls."""
    provider = TracerProvider(span_limits=SpanLimits(**limits), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=(out := io.StringIO()))))
    tracer, around = provider.get_tracer("test"), attributes(CALLS[-1]) | {"gen_ai.operation.name": "invoke_agent"}
    with tracer.start_as_current_span("agent", attributes=around):
        for call in CALLS:
            with tracer.start_span("chat", attributes=attributes(call), start_time=call.at * 10**9) as span:
                for event in events(call):
                    span.add_event(*event)
            tracer.start_span("GET").end()
    return out.getvalue()


def otlp(call):
    attributes = [
        {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
        for key, value in current_attributes(call).items()
    ]
    span = {"traceId": "ab", "spanId": f"{call.number:016x}", "startTimeUnixNano": str(call.at * 10**9)}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [{**span, "attributes": attributes}]}]}]}


def batch_request(call):
    return {"custom_id": f"job-{call.number}", "method": "POST", "url": "/v1/chat/completions", "body": call.body}


def batch_result(call):
    return {"custom_id": f"job-{call.number}", "response": {"status_code": 200, "body": call.response}, "error": None}


def lines(row):
    return lambda: json_lines(map(row, CALLS))


WHOLE_TRACE = {"id": "t", "timestamp": CALLS[0].time, "input": CALLS[-1].messages, "output": "Done."}
ROOT_RUN = {"id": "t", "trace_id": "t", "run_type": "chain", "inputs": {"messages": CALLS[0].messages}}
ROOT_RUN["outputs"] = {"messages": REQUEST["messages"]}
EXPORTS = {
    "Langfuse, a page of its API": lambda: {"data": list(map(langfuse, CALLS))[::-1], "meta": {"page": 1}},
    "Langfuse, a trace": lambda: {"trace": WHOLE_TRACE, "observations": list(map(langfuse, CALLS))},
    "Langfuse, blob storage": lines(langfuse_in_storage),
    "Langfuse, from LangChain": lambda: list(map(langfuse_from_langchain, CALLS)),
    "LangSmith, a wrapped SDK": lines(langsmith),
    "LangSmith, a tree of runs": lambda: {**ROOT_RUN, "child_runs": list(map(langsmith_from_langchain, CALLS))},
    "LiteLLM, standard payloads": lines(litellm),
    "LiteLLM, spend logs": lambda: list(map(litellm_spend, CALLS)),
    "OTLP": lines(otlp),
    "console, current attributes": lambda: console(current_attributes),
    "console, indexed attributes": lambda: console(indexed_attributes),
    "console, whole attributes": lambda: console(whole_attributes),
    "console, events": lambda: console(about_span, message_events),
    "a batch and its results": lambda: json_lines([*map(batch_request, CALLS), *map(batch_result, CALLS[::-1])]),
    "requests with responses": lines(
        lambda call: {"timestamp": call.at, "request": call.body, "response": call.response}
    ),
}
