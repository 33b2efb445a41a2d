"""For a format whose servers drop input without a word: find the window, and forbid the dropping where it could come.

Such a server lists each model with the window that it was last loaded with, perhaps for somebody else's request. So
the list counts only once the model has been loaded as this request would load it.
"""

from contextlib import suppress

from contextkeel.effects import LinkError, Steps
from contextkeel.exchange.window_look_up import LOADING_TIMEOUT_S, WindowLookUp
from contextkeel.jsonio import as_text
from contextkeel.profiles import calibration, discovery
from contextkeel.profiles.profile import Fact, Source

_SMALLEST_LIKELY_WINDOW = 1024
_SHARE_FOR_INPUT = 0.75  # a reply that fills the rest would push the prompt's start out
_MARGIN = 2  # for another vocabulary and the chat template


class LoadedWindowLookUp(WindowLookUp):
    def before_sending(self) -> Steps[None]:
        self._is_wanted = True  # the user's `window` and `budget` do not change the server's
        self._url = discovery.loaded_models_url(self._route.target.upstream)
        if self._could_fill(_SMALLEST_LIKELY_WINDOW) and self._claim([self._url], 0):
            yield from self._load_and_read()
        self._side_calls.forbids_dropping = self._could_be_dropped()
        if self._side_calls.forbids_dropping and not self._profile.get(Fact.CAN_REFUSE):
            yield from self._check_our_count()

    def after_reply(self) -> Steps[None]:
        yield from ()

    def after_overflow(self) -> Steps[None]:
        """The refusal names no window, and the server may have been restarted with another."""
        self._side_calls.forbids_dropping = True
        if self._profile.get(Fact.DROPS_INPUT):
            yield from self._read([self._url])
            yield from self._check_our_count()

    def _check_our_count(self) -> Steps[None]:
        if window := self._profile.get(Fact.DISCOVERED_WINDOW):
            yield from self._measure(window)

    def _load_and_read(self) -> Steps[None]:
        format, request = self._route.format, self._preparer.conversation.request
        try:
            if not discovery.is_a_truncators_page(self._url, page := (yield from self._page(self._url))):
                return
            if discovery.can_refuse((yield from self._page(discovery.version_url(self._route.target.upstream)))):
                self._profile.note(Fact.CAN_REFUSE, 1, Source.METADATA)
        except LinkError:
            self._profile.asked_at.pop(self._url, None)  # the server may be starting
            return
        self._learning.state(Fact.DROPS_INPUT, True, Source.METADATA)
        asked, is_loaded = format.window_asked(request), False
        if asked and asked == discovery.stated_window(page, self._route.target.model):
            is_loaded = True
        elif call := format.loading_call(request):
            with suppress(LinkError):
                answer = yield from self._fetch(self._route.post_to(*call, LOADING_TIMEOUT_S))
                is_loaded = format.confirms_loading(answer)
        if is_loaded or not asked:
            yield from self._read([self._url])

    def _could_be_dropped(self) -> bool:
        """By the whole history and not by its view, so that the answer stays the same after a cut."""
        conversation, profile = self._preparer.conversation, self._profile
        is_stated = profile.get(Fact.DISCOVERED_WINDOW) or conversation.format.window_asked(conversation.request)
        if profile.get(Fact.DROPS_INPUT) and not is_stated:
            return self._could_fill(_SMALLEST_LIKELY_WINDOW)
        if self._budget and not self._preparer.window:
            return conversation.tokens * self._known.guesses.ratio > self._budget
        return self._could_fill(self._preparer.window or _SMALLEST_LIKELY_WINDOW)

    def _could_fill(self, window: int) -> bool:
        conversation, room = self._preparer.conversation, window * _SHARE_FOR_INPUT
        if conversation.tokens * self._known.guesses.ratio * _MARGIN >= room:
            return True
        if conversation.size_bytes < room:  # no token is shorter than a byte
            return False
        return calibration.most_tokens(as_text(conversation.request), conversation.tokens) >= room
