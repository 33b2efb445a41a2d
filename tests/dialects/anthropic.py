from dialects.base import SCHEMA, Dialect, as_object


class Anthropic(Dialect):
    path = "/v1/messages"

    def with_reminder(self, last, text):
        blocks = self.parts(last["content"]) if isinstance(last["content"], str) else last["content"]
        return [last | {"content": [*blocks, *self.parts(text)]}]

    def assistant(self, text, calls, thinking, at):
        blocks = [{"type": "thinking", "thinking": thinking, "signature": ""}] if thinking else []
        blocks += self.parts(text) if text else []
        blocks += [{"type": "tool_use", "id": id, "name": name, "input": as_object(a)} for id, name, a in calls]
        return [{"role": "assistant", "content": blocks}]

    def results(self, results):
        return [self.user([{"type": "tool_result", "tool_use_id": id, "content": text} for id, _, text in results])]

    def tools(self, names):
        return {"tools": [{"name": name, "input_schema": SCHEMA} for name in names]}

    def request(self, prompts, items, fields):
        system = {"system": prompts[0] if len(prompts) == 1 else self.parts(*prompts)} if prompts else {}
        return {**system, "max_tokens": 100, "messages": list(items), **fields}

    def heard_whole(self, body):
        return body["content"][0]["text"], body["content"][1]["input"]

    def heard_in(self, event):
        delta = event.get("delta", {})
        return delta.get("text", ""), delta.get("partial_json", "")
