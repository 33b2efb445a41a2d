"""An agent's wrapped client, and a provider that tells its calls for notes from the rest."""

from histories import History, filler
from recovery.talking import Talk

from contextkeel import Notes
from contextkeel.testing import Provider

PROMPT = "Take down the minutes."
NOTES = "The user wants the violet lamp sent to the harbor."


def is_for_notes(request):
    return PROMPT in request.text


class Scene:
    """`notes` and `faults` script the calls for notes alone. The last of a list of `notes` repeats."""

    def __init__(self, format, stack, is_async=False):
        self.format, self.stack, self.is_async = format, stack, is_async
        self.notes, self.faults = [NOTES], []
        self.provider = Provider(window=4000, replies=self._reply, faults=self._fault)
        self.history = History(format).with_tools("read").user("Send order W-20931 to Oslo.")

    def _reply(self, request):
        if not is_for_notes(request):
            return "Done."
        if callable(self.notes):
            return self.notes(request)
        return self.notes.pop(0) if len(self.notes) > 1 else self.notes[0]

    def _fault(self, request):
        if not is_for_notes(request):
            return None
        return self.faults(request) if callable(self.faults) else self.faults.pop(0) if self.faults else None

    def connect(self, *, notes=None, socket=False, http_client=None, **settings):
        settings = {"window": 4000, "summarizer": "same", "notes": Notes(prompt=PROMPT, **notes or {}), **settings}
        url, options = "http://provider.test", {}
        if socket:
            url = self.stack.enter_context(self.provider.serve())
        else:
            in_process = self.provider.async_http_client if self.is_async else self.provider.http_client
            options["http_client"] = http_client or in_process()
        self.talk = Talk(self.format, url, is_async=self.is_async, client_options=options, **settings)
        self.stack.callback(self.talk.close)
        return self

    def send(self, history=None, settles=True):
        """The request for the agent's own reply, which must have succeeded."""
        request = (history or self.history).signed
        named = {name: request.pop(name) for name in ("model", "messages", "input", "max_tokens") if name in request}
        sent = self.talk.resource.create(**named, extra_body=request)
        if self.is_async:
            self.talk.runner.run(sent)
        if settles:
            self.talk.settle()
        assert self.replies[-1].reply.text == "Done."
        return self.replies[-1]

    def work_until_cut(self, thinking=None):
        """Steps, each sent, up to the next cut."""
        cuts = len(self.events("cut"))
        while True:
            at = len(self.history.items)
            self.history.step("read", {"page": at}, filler(250, at), thinking)
            request = self.send()
            if len(self.events("cut")) > cuts:
                return request

    def events(self, kind):
        return self.talk.events_of(kind)

    @property
    def reasons(self):
        return [event["reason"] for event in self.events("notes_failed")]

    @property
    def asked(self):
        return list(filter(is_for_notes, self.provider.requests))

    @property
    def replies(self):
        return [request for request in self.provider.requests if request.route == "reply" and not is_for_notes(request)]


def output_cap(request):
    return next(cap for name, cap in request.body.items() if name.startswith("max_") and name.endswith("tokens"))
