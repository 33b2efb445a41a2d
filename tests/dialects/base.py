import json

SCHEMA = {"type": "object", "properties": {}}


def as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def as_object(arguments):
    return arguments if type(arguments) is dict else {"a": arguments}


def sse_events(content):
    return [json.loads(line[6:]) for line in content.split(b"\n") if line.startswith(b"data: {")]


def canned_transport(library, content_type, pieces):
    """For httpx2 or httpx, sync or async."""

    class Canned(library.SyncByteStream, library.AsyncByteStream):
        def __iter__(self):
            return iter(pieces)

        async def __aiter__(self):
            for piece in pieces:
                yield piece

    return library.MockTransport(
        lambda _: library.Response(200, headers={"content-type": content_type}, stream=Canned())
    )


class Dialect:
    history_field, text_type = "messages", "text"
    system_role = "system"  # of a message within the history; None where there is no such thing
    reply_role = "assistant"
    checks_pairing = True  # whether the provider refuses a call without its result
    path = ""

    def user(self, text):
        return {"role": "user", "content": text}

    def parts(self, *texts):
        """What `user` takes in place of one text."""
        return [{"type": self.text_type, "text": text} for text in texts]

    def with_reminder(self, last, text):
        """The last message, and a client's reminder in the user's role."""
        return [last, self.user(text)]

    def assistant(self, text, calls, thinking, at):
        """The items of a reply that stands at index `at`. Calls are (id, name, arguments)."""
        raise NotImplementedError

    def results(self, results):
        """The items for (id, name, text)."""
        raise NotImplementedError

    def tools(self, names):
        """The fields of a request that declare these."""
        raise NotImplementedError

    def request(self, prompts, items, fields):
        """A body as `fit` takes it. `prompts` make up the system prompt."""
        raise NotImplementedError

    def output_cap(self, tokens):
        return {"max_tokens": tokens}

    def on_the_wire(self, request, stream=None):
        """The path and the body."""
        return self.path, request if stream is None else {**request, "stream": stream}

    def items_of(self, request):
        """The history without a leading system prompt."""
        return [item for n, item in enumerate(request[self.history_field]) if n or item.get("role") != "system"]

    def as_read(self, items):
        """In the pieces by which a prompt grows."""
        return items

    def last_text(self, message):
        content = message["content"]
        return content if isinstance(content, str) else content[-1]["text"]

    def result_text(self, item):
        """Of the first result in an item."""
        content = item.get("output") or item["content"]
        return content if isinstance(content, str) else content[0]["content"]

    def heard(self, content, stream):
        """The text and the first call's arguments in a response's body, or None if a stream ends in an error."""
        if not stream:
            return self.heard_whole(json.loads(content))
        events = sse_events(content)
        if any("error" in event for event in events):
            return None
        pieces = [self.heard_in(event) for event in events]
        return "".join(text for text, _ in pieces), json.loads("".join(part for _, part in pieces) or "null")

    def frames(self, content):
        """A stream's bytes, an event at a time."""
        return [event + b"\n\n" for event in content.split(b"\n\n") if event]
