"""LangSmith's runs, as `list_runs`, its API and its bulk export give them."""

from collections.abc import Iterator
from typing import Any

from contextkeel.jsonio import Json
from contextkeel.report.readers import langchain
from contextkeel.report.readers.calls import FAILED, LoggedCall
from contextkeel.report.readers.fields import first, mapping, seconds, text, usage_of


def recognises(row: Json) -> bool:
    return "run_type" in row or ("inputs" in row and "outputs" in row)


def calls(row: Json) -> Iterator[LoggedCall]:
    inputs, outputs, extra = (mapping(row.get(name)) for name in ("inputs", "outputs", "extra"))
    about, settings = mapping(extra.get("metadata") or row.get("metadata")), mapping(extra.get("invocation_params"))
    reply = _reply(outputs)
    own = langchain.logged_turn(reply, 0)
    stated = about.get("usage_metadata") or outputs.get("usage_metadata") or outputs.get("usage")
    usage = (
        usage_of(stated)
        or (own.usage if own else None)
        or usage_of(mapping(outputs.get("llm_output")).get("token_usage"))
    )
    prompts = inputs.get("prompts")
    yield LoggedCall(
        request=prompts[0] if isinstance(prompts, list) and len(prompts) == 1 else inputs,
        reply=reply,
        usage=usage or usage_of({name: value for name, value in row.items() if "token" in name}),
        at=seconds(row.get("start_time")),
        model=text(about, "ls_model_name") or text(settings, "model", "model_name"),
        tools=first(settings, "tools", "functions"),
        id=text(row, "id"),
        parent=text(row, "parent_run_id"),
        trace=text(row, "trace_id", "parent_run_id", "id"),
        is_outer=text(row, "run_type").lower() != "llm",
        left_out=FAILED if row.get("error") and not usage else "",
    )


def _reply(outputs: Json) -> Any:
    match outputs:
        case {"generations": [[dict(generation), *_], *_] | [dict(generation), *_]}:
            return first(generation, "message", "text")
        case {"output": output} if outputs.keys() <= {"output", "usage_metadata"}:
            return output
    return outputs
