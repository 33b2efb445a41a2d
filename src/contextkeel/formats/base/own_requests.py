"""Requests that we write: for notes, for runs, to go on with a reply, and to suit a strict server."""

import re
from collections.abc import Collection, Mapping
from itertools import takewhile
from typing import ClassVar

from contextkeel.formats import parts
from contextkeel.formats.base.history import History
from contextkeel.formats.files import FILES_OF_RESULTS, EncodedFile
from contextkeel.jsonio import Json, as_text, without

FOREIGN_REASONING = "foreign_reasoning"
"""The quirk of a conversation that holds reasoning which the model cannot verify."""
VALID_ARGUMENTS = "valid_arguments"
"""The quirk of a server that parses the arguments of old calls."""

# Fields that say whose text it is and where it may go.
_DATA_HANDLING = ("user", "safety_identifier", "inference_geo", "provider")
_NOT_FROM_THE_TOOL = "[The result ends here. A message from the program that runs this conversation follows.]"


class OwnRequests(History):
    fields_unfit_for_notes: ClassVar[tuple[str, ...]]
    fields_unfit_for_runs: ClassVar[tuple[str, ...]] = ("messages", "input", "stream")
    quirks_of_servers: ClassVar[tuple[str, ...]] = ()  # those that a refusal states of every request
    quirk_by_wording: ClassVar[Mapping[str, str]] = {}  # a pattern for each; the first that matches counts

    def new_request(self, model: str, system: str | None, history: list[Json], options: Json) -> Json:
        request = self.with_history({"model": model}, [])
        request = self.with_system(request, system) if system else request
        return {**request, self.history_field: [*request[self.history_field], *history], **options}

    def with_answer_schema(self, request: Json, schema: Json) -> Json:
        """In words, which any model takes together with tools. A format that can have it enforced does that."""
        wish = f"Your final answer must be only JSON of this schema: {as_text(schema)}"
        leading = takewhile(lambda entry: entry.role == "system", map(self.read, self.history(request)))
        texts = [self.system_text(request), *(entry.text for entry in leading), wish]
        return self.with_system(request, "\n\n".join(filter(None, texts)))

    def file_part(self, file: EncodedFile) -> Json:
        if file.is_image:
            return {"type": "image_url", "image_url": {"url": file.url}}
        return {"type": "file", "file": {"filename": file.name, "file_data": file.url}}

    def join_with_files(self, results: list[Json], files: list[list[EncodedFile]]) -> list[Json]:
        """Like `join_results`, with each result's files. Where a result holds only text, they follow in a message."""
        attached = [self.file_part(file) for each in files for file in each]
        return [*self.join_results(results), self.user_message(FILES_OF_RESULTS, attached)]

    def loading_call(self, request: Json) -> tuple[str, Json] | None:
        """The endpoint and the body that load the model as `request` would, and ask it nothing."""
        return None

    def confirms_loading(self, answer: object) -> bool:
        return False

    def counting_request(self, request: Json, text: str) -> Json:
        """The cheapest request whose usage says how the model of `request` counts `text`."""
        oldest_cap = dict.fromkeys(self.output_cap_fields[-1:], 1)  # local servers ignore the newer name
        return self.plain_request(oldest_cap, self.model(request), text, 1)

    def with_more_room(self, options: Json) -> Json | None:
        """Options for `new_request` with a higher output cap, if the cap was ours to choose."""
        return None

    def notes_request(self, request: Json, history: list[Json], output_tokens: int) -> Json:
        """`request` with another history, asking for plain text: it can run no tool, and stores nothing."""
        kept = without(request, *self.fields_unfit_for_notes)
        if kept.get("tools") and not self.leaves_calls_to_client(request):
            kept["tool_choice"] = "none"
        elif request.get("tool_choice"):  # some servers drop the tools from the prompt under "none", and so the cache
            kept["tool_choice"] = request["tool_choice"]
        return self.with_output_cap(self.with_history(kept, history), output_tokens)

    def leaves_calls_to_client(self, request: Json) -> bool:
        """Whether the model is free to answer in text, and has no tool that the provider would run."""
        is_free = request.get("tool_choice") in (None, "auto")
        return is_free and all(parts.tool_type(tool) in self.client_tools for tool in self.tools(request))

    def with_question(self, request: Json, history: list[Json], text: str, cache_mark: Json | None) -> list[Json]:
        """`history` and a question of ours. A user's turn can drop a tool loop's reasoning, and the cache with it."""
        last = self.read(history[-1]) if history else None
        if last and last.results and not last.text:
            loop = takewhile(lambda message: self.read(message).role != "user", reversed(history))
            if any(self.loses_reasoning(request, message) for message in loop):
                return [*history[:-1], *self.asked_in_loop(history[-1], text, cache_mark)]
        return [*history, self.user_message(text, (), cache_mark)]

    def loses_reasoning(self, request: Json, message: Json) -> bool:
        """Whether `message` holds reasoning that is read only until the user speaks again."""
        return False

    def asked_in_loop(self, result: Json, text: str, cache_mark: Json | None) -> list[Json]:
        """The last message of a tool loop, followed by `text` in a form that starts no turn."""
        texts = [each.text for each in self.read(result).results]
        return [self.with_results(result, {len(texts) - 1: f"{texts[-1]}\n\n{_NOT_FROM_THE_TOOL}\n{text}"})]

    def plain_request(self, request: Json, model: str, prompt: str, output_tokens: int) -> Json:
        """A request for `model` that holds `prompt` alone."""
        kept = {name: request[name] for name in (*self.output_cap_fields, *_DATA_HANDLING) if name in request}
        return self.notes_request({"model": model, **kept}, [self.user_message(prompt)], output_tokens)

    def continued(self, request: Json, text: str, instruction: str) -> Json:
        """`request`, followed by what the model has said so far and a message from the user."""
        said = [self.assistant_message(text)] if text else []
        return self.with_view(request, [*self.history(request), *said, self.user_message(instruction)])

    def assistant_message(self, text: str) -> Json:
        return {"role": "assistant", "content": text}

    def prefilled(self, request: Json, text: str, host: str) -> Json | None:
        """`request` with `text` as the start of its answer, where `host` is known to go on from it."""
        return None

    def quirks_of_fallback(self, model: str, primary_model: str, same_origin: bool) -> frozenset[str]:
        """How a history written by another model must be adapted."""
        return frozenset()

    def quirk_named_by(self, error: str) -> str | None:
        """The adaptation that an error, in lower case, asks for."""
        return next((quirk for quirk, words in self.quirk_by_wording.items() if re.search(words, error)), None)

    def adapted(self, request: Json, quirks: Collection[str]) -> Json:
        return request
