"""Ask a server for its window. One that may drop input without a word is asked before the request goes out."""

from contextlib import suppress

from contextkeel.effects import Background, Close, Head, LinkError, Send, Steps
from contextkeel.exchange.learning import Learning
from contextkeel.exchange.prepare import Preparer
from contextkeel.exchange.reading import read_body
from contextkeel.exchange.routes import Route
from contextkeel.exchange.side_calls import SideCalls
from contextkeel.jsonio import loads
from contextkeel.profiles import calibration, discovery
from contextkeel.profiles.counting import count
from contextkeel.profiles.profile import Fact, Source

_SMALLEST_THAT_MATTERS, _SMALLEST_AT_A_PROVIDER = 300, 1500  # tokens
_ASK_EVERY_S = 3600
_TIMEOUT_S, LOADING_TIMEOUT_S = 3, 300
_LARGEST_PAGE_BYTES = 1 << 23
_SAMPLE_CHARACTERS = 1200


class WindowLookUp:
    def __init__(self, preparer: Preparer, learning: Learning, route: Route, side_calls: SideCalls, budget: int | None):
        self._preparer, self._learning, self._route, self._side_calls = preparer, learning, route, side_calls
        self._known, self._profile, self._budget = preparer.known, preparer.known.profile, budget
        is_ollama = discovery.is_ollamas_address(route.target.upstream)
        self._is_wanted = route.format.lists_models and (is_ollama or not (preparer.given_window or budget))

    def before_sending(self) -> Steps[None]:
        if self._claim(urls := discovery.truncator_urls(self._route.target.upstream), _SMALLEST_THAT_MATTERS):
            yield from self._read(urls)
            if self._profile.get(Fact.DROPS_INPUT) and not self._profile.get(Fact.DISCOVERED_WINDOW):
                yield from self._side_calls.count(
                    self._preparer.conversation.request, ".", LOADING_TIMEOUT_S
                )  # only a loaded model has a window
                yield from self._read(urls)
        if self._profile.get(Fact.DROPS_INPUT) and (window := self._preparer.window):
            yield from self._measure(window)

    def after_reply(self) -> Steps[None]:
        is_unknown = self._is_wanted and not self._profile.get(Fact.DROPS_INPUT)
        if is_unknown and self._claim(
            urls := [*discovery.metadata_urls(self._route.target.upstream)], _SMALLEST_AT_A_PROVIDER
        ):
            yield Background(self._read(urls))

    def after_overflow(self) -> Steps[None]:
        yield from ()

    def _claim(self, urls: list[str], least_tokens: int) -> bool:
        """True at most once an hour."""
        profile, is_small = self._profile, self._preparer.conversation.tokens < least_tokens
        if is_small or not (urls and self._is_wanted) or profile.get(Fact.STATED_WINDOW):
            return False
        if is_due := profile.now() > profile.asked_at.get(urls[0], 0) + _ASK_EVERY_S:
            profile.asked_at[urls[0]] = profile.now()
        return is_due

    def _read(self, urls: list[str]) -> Steps[None]:
        for url in urls:
            try:
                page = yield from self._page(url)
            except LinkError as error:
                if not error.connected:  # the server may be starting
                    self._profile.asked_at.pop(urls[0], None)
                if error.timed_out or not error.connected:
                    break
                continue
            self._learning.state(Fact.DROPS_INPUT, discovery.is_a_truncators_page(url, page), Source.METADATA)
            window = discovery.stated_window(page, self._route.target.model)
            self._learning.state(Fact.DISCOVERED_WINDOW, window, Source.METADATA)
            if window or discovery.is_a_truncators_page(url, page):
                break
        yield from self._known.save_profile()

    def _page(self, url: str) -> Steps[object]:
        return (yield from self._fetch(self._route.get(url, _TIMEOUT_S)))

    def _fetch(self, send: Send) -> Steps[object]:
        """The JSON of a good answer, or None. Raises `LinkError`."""
        try:
            head: Head = yield send
            body = yield from read_body(_LARGEST_PAGE_BYTES, send.timeout_s)
        except LinkError:
            yield Close()
            raise
        yield Close()
        with suppress(ValueError, RecursionError):
            return loads(body) if head.status == 200 else None
        return None

    def _measure(self, window: int) -> Steps[None]:
        """Such a server never says that our count was low, and a stream reports no usage. So have it count a sample."""
        conversation = self._preparer.conversation
        if conversation.tokens * calibration.HIGHEST_RATIO < window:
            return
        first = max(conversation.head, len(conversation.messages) - 12)
        texts = [conversation.entry(index).full_text for index in range(first, len(conversation.messages))]
        length = min(_SAMPLE_CHARACTERS, window // 4) // max(1, len(texts)) + 1
        sample = "\n".join(text[max(0, len(text) // 2 - length // 2) :][:length] for text in texts)
        ours, script = max(1, count(sample)), calibration.script_class(sample)
        may_overflow = conversation.tokens * calibration.most_tokens(sample, ours) / ours > window
        is_dense = calibration.most_tokens(sample, ours) > 1.3 * ours
        if (
            may_overflow
            and is_dense
            and script > (-1 if self._known.guesses.measured_script is None else self._known.guesses.measured_script)
        ):
            theirs, frame = (
                (yield from self._side_calls.count(conversation.request, sample, LOADING_TIMEOUT_S)),
                (yield from self._side_calls.count(conversation.request, ".", LOADING_TIMEOUT_S)),
            )
            ratio = min(calibration.HIGHEST_RATIO, 1.05 * (theirs - frame + 1) / ours) if theirs and frame else 0
            self._known.guesses = self._known.guesses.but(
                ratio=max(ratio, self._known.guesses.ratio), measured_script=script
            )
