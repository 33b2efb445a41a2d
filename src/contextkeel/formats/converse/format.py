"""Amazon Bedrock's Converse and ConverseStream, and the requests that we make in it ourselves."""

import re
from collections.abc import Collection

from contextkeel.formats.base import Format
from contextkeel.formats.converse import quirks as model_quirks
from contextkeel.formats.converse.addressing import ConverseAddressing
from contextkeel.formats.converse.blocks import blocks_of
from contextkeel.formats.converse.history import ConverseHistory
from contextkeel.formats.converse.options import MODELS_OWN, ConverseOptions, without_in
from contextkeel.formats.converse.replies import ConverseReplies
from contextkeel.formats.converse.sdk_calls import ConverseSdkCalls
from contextkeel.formats.files import EncodedFile
from contextkeel.formats.parts import section
from contextkeel.jsonio import Json, without

# They say whose call it is and who pays, and an IAM policy may demand the guardrail.
_DATA_HANDLING = ("guardrailConfig", "projectIdentifier", "requestMetadata")


class Converse(ConverseAddressing, ConverseSdkCalls, ConverseHistory, ConverseOptions, ConverseReplies, Format):
    quirk_by_wording = model_quirks.BY_WORDING
    fields_unfit_for_notes = ("stream", "additionalModelResponseFieldPaths")
    fields_unfit_for_runs = ("messages", "modelId", "stream")
    quirks_of_servers = model_quirks.OF_SERVERS

    def assistant_message(self, text: str) -> Json:
        return {"role": "assistant", "content": [{"text": text}]}

    def file_part(self, file: EncodedFile, name: str = "File") -> Json:
        part = {"format": file.media_type.partition("/")[2], "source": {"bytes": file.base64}}
        return {"image": part} if file.is_image else {"document": {**part, "name": name}}

    def join_with_files(self, results: list[Json], files: list[list[EncodedFile]]) -> list[Json]:
        """No two documents of a request may share a name."""
        joined = []
        for result, own in zip((each["toolResult"] for each in results), files, strict=True):
            call = re.sub("[^A-Za-z0-9]", "-", result["toolUseId"])
            attached = [self.file_part(file, f"File {number} of {call}") for number, file in enumerate(own, 1)]
            joined.append({"toolResult": {**result, "content": [*result["content"], *attached]}})
        return self.join_results(joined)

    def new_request(self, model: str, system: str | None, history: list[Json], options: Json) -> Json:
        request = self.with_view({"modelId": model}, [{**each, "content": blocks_of(each)} for each in history])
        return {**(self.with_system(request, system) if system else request), **options}

    def notes_request(self, request: Json, history: list[Json], output_tokens: int) -> Json:
        """The tools stay, since a history with calls is refused without them, and nothing can forbid their use."""
        notes = without_in(without(request, *self.fields_unfit_for_notes), "inferenceConfig", "stopSequences")
        notes = without_in(without_in(notes, "outputConfig", "textFormat"), MODELS_OWN, "context_management")
        if "auto" not in section(section(notes, "toolConfig"), "toolChoice"):
            notes = without_in(notes, "toolConfig", "toolChoice")
        if "output_config" in section(notes, MODELS_OWN):
            notes[MODELS_OWN] = without_in(notes[MODELS_OWN], "output_config", "format")
        return self.with_output_cap(self.with_view(notes, history), output_tokens + self.thinking_budget(request))

    def loses_reasoning(self, request: Json, message: Json) -> bool:
        return self.read(message).bound

    def plain_request(self, request: Json, model: str, prompt: str, output_tokens: int) -> Json:
        kept = {name: request[name] for name in _DATA_HANDLING if name in request}
        return self.notes_request({"modelId": model, **kept}, [self.user_message(prompt)], output_tokens)

    def quirks_of_fallback(self, model: str, primary_model: str, same_origin: bool) -> frozenset[str]:
        return model_quirks.quirks_of_fallback(model, primary_model, same_origin)

    def adapted(self, request: Json, quirks: Collection[str]) -> Json:
        return model_quirks.adapted(request, quirks, self.with_view)
