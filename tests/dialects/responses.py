import json

from dialects.base import SCHEMA, Dialect, as_text


class Responses(Dialect):
    history_field, text_type, system_role, path = "input", "input_text", "developer", "/v1/responses"

    def assistant(self, text, calls, thinking, at):
        reasoning = {"type": "reasoning", "id": f"rs_sim{at}r_0", "summary": [], "encrypted_content": thinking}
        items = [reasoning] if thinking else []
        items += [{"role": "assistant", "content": text}] if text else []
        for n, (id, name, arguments) in enumerate(calls):
            tie = {"id": f"fc_sim{at}r_{n}"} if thinking else {}
            items.append({"type": "function_call", "call_id": id, "name": name, "arguments": as_text(arguments), **tie})
        return items

    def results(self, results):
        return [{"type": "function_call_output", "call_id": id, "output": text} for id, _, text in results]

    def tools(self, names):
        return {"tools": [{"type": "function", "name": name, "parameters": SCHEMA} for name in names]}

    def request(self, prompts, items, fields):
        return {**({"instructions": "\n\n".join(prompts)} if prompts else {}), "input": list(items), **fields}

    def items_of(self, request):
        return request["input"]

    def heard_whole(self, body):
        return body["output"][0]["content"][0]["text"], json.loads(body["output"][1]["arguments"])

    def heard_in(self, event):
        delta = event.get("delta", "")
        return (delta, "") if "output_text" in event["type"] else ("", delta)
