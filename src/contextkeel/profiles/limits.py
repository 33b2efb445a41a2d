"""From what is known of a model's window to the size of a request, all in the provider's tokens."""

from dataclasses import dataclass

_SHARE_FOR_INPUT = 0.8
_USEFUL_OUTPUT_TOKENS = 1024


@dataclass(frozen=True, slots=True)
class Bounds:
    budget: int | None  # cut above this
    ceiling: int | None  # the parts that cannot be cut may pass the budget, but not this
    window: int | None


def bounds(*, window: int | None, budget: int | None, cap: int) -> Bounds:
    """`budget` is the user's own, and `cap` the request's output cap, or 0."""
    ceiling = least(budget, window and window - least_output(window, cap))
    if window and budget != ceiling:
        # A cap above half the window is lowered, rather than paid for with history.
        budget = max(1, min(int(window * _SHARE_FOR_INPUT), window - min(cap, window // 2)))
    return Bounds(budget, ceiling, window)


def cap_within(window: int | None, input_tokens: int, cap: int) -> int:
    """`cap`, or a lower one if the window has no room for it, with a margin for our count's error."""
    if not window or not 0 < (room := window - input_tokens) < cap:
        return cap
    return max(room - input_tokens // 50, room // 2, 1)


def least_output(window: int, cap: int) -> int:
    """The smallest room for a reply that is still of use."""
    return max(1, min(_USEFUL_OUTPUT_TOKENS, window // 32, cap // 2 or window))


def least(*sizes: int | None) -> int | None:
    return min(filter(None, sizes), default=None)
