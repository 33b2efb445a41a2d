"""What one call of `complete` or `stream` asks for."""

import re
from typing import Any

from contextkeel.errors import SettingsError
from contextkeel.formats import FORMATS, Format
from contextkeel.formats.unlabelled import user_message
from contextkeel.jsonio import Json, dumps, loads
from contextkeel.runs import wire
from contextkeel.runs.arguments import problems_in
from contextkeel.runs.errors import RunError
from contextkeel.runs.progress import Progress
from contextkeel.stores.base import digest

_STEPS_IN_A_TURN = 500
_FENCED = re.compile(r"\A\s*```\w*\n(.*)```\s*\Z", re.DOTALL)


class Task:
    def __init__(
        self,
        client: Any,
        *,
        model: str,
        prompt: str | None = None,
        system: str | None = None,
        max_steps: int | None = None,
        api: str | None = None,
        response_format: Any = None,
        **options: Any,
    ) -> None:
        if not isinstance(model, str) or not model:
            raise SettingsError("model must be a model's name.")
        if not isinstance(prompt, str | None) or not isinstance(system, str | None):
            raise SettingsError("prompt and system must be text. Give other content to run.add.")
        if prompt is not None and not prompt.strip():
            raise SettingsError("prompt is empty.")
        if max_steps is not None and (type(max_steps) is not int or max_steps < 1):
            raise SettingsError(f"max_steps must be a whole number above 0, not {max_steps!r}.")
        self.client, self.model, self.prompt, self.system = client, model, prompt, system
        self._max_steps, self._api = max_steps, api
        sdk = FORMATS[wire.spoken_by(client)[0]]
        self.is_async = sdk.is_async(client)
        self.answer_type: Any = response_format if hasattr(response_format, "model_json_schema") else None
        if response_format is not None and not self.answer_type:
            options.update(response_format=response_format)
        self.sdk_options = {name: options.pop(name) for name in options.keys() & sdk.sdk_options}
        options.update(options.pop("extra_body", None) or {})
        self.options = _as_json(options)

    def limit_reached(self, progress: Progress) -> str | None:
        if self._max_steps is not None:
            return f"max_steps={self._max_steps}" if progress.step >= self._max_steps else None
        is_long = progress.step - progress.turn_began >= _STEPS_IN_A_TURN
        return f"{_STEPS_IN_A_TURN} steps without an answer" if is_long else None

    def parsed(self, answer: str) -> Any:
        """Raises a `ValueError` that says how the answer fails to fit `response_format`."""
        if not self.answer_type:
            return answer
        from pydantic import ValidationError

        try:
            return self.answer_type.model_validate_json(_FENCED.sub(r"\1", answer))
        except ValidationError as error:
            raise ValueError(problems_in(error)) from None

    def format(self, progress: Progress) -> Format:
        spoken = wire.spoken_by(self.client)
        format = wire.format_named(self._api or (progress.api if progress.api in spoken else None) or spoken[0])
        if format.name not in spoken:
            raise SettingsError(f"A {type(self.client).__name__} client cannot use api={format.name!r}.")
        if progress.step and progress.api not in (None, format.name):
            raise RunError(f"Run {progress.id!r} is in the {progress.api} format, and cannot go on in {format.name}.")
        return format

    def entries(self, progress: Progress, api: str) -> list[Json]:
        """What this call adds to the journal: nothing, when it only resumes."""
        texts = {"prompt": self.prompt, "system": self.system}
        given = {**progress.given, **{name: digest(text) for name, text in texts.items() if text is not None}}
        new = {name for name in given if given[name] != progress.given.get(name)}
        self._refuse_to_ignore(progress, new)
        if not new and (progress.answer is not None or (progress.api, progress.model) == (api, self.model)):
            return []
        system = self.system if "system" in new else progress.system
        task = {"kind": "task", "api": api, "model": self.model, "system": system, "given": given}
        if self.prompt and "prompt" in new:
            return [task, {"kind": "messages", "messages": [user_message(self.prompt)]}]
        return [task]

    def _refuse_to_ignore(self, progress: Progress, new: set[str]) -> None:
        ways = "Use a new run id, or leave it out to resume. To give this run a further instruction, use run.add."
        if "prompt" in new and "prompt" in progress.given:
            raise RunError(f"Run {progress.id!r} was started with a different prompt. {ways}")
        if new == {"system"} and progress.answer is not None:
            raise RunError(f"Run {progress.id!r} was finished under a different system prompt. {ways}")
        if self.prompt is None and not progress.messages:
            raise RunError(f"Run {progress.id!r} is new, so it needs a prompt.")


def _as_json(options: Json) -> Json:
    if classes := [name for name, value in options.items() if isinstance(value, type)]:
        raise SettingsError(f"{classes[0]} cannot be a class here. Give a Pydantic model as response_format.")
    try:
        return dict(loads(dumps(options)))
    except TypeError as error:
        raise SettingsError(f"The options of complete go into the request, but {error}.") from None
