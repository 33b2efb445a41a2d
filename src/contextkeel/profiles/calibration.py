"""What a reply's usage says of one conversation: how the provider counts it, and whether it read all of it."""

from typing import NamedTuple

from contextkeel.profiles.guesses import Guesses, Plateau

LOWEST_RATIO, HIGHEST_RATIO = 0.7, 6.0
_SMALLEST_STEP = 0.02  # ratios move in steps, to spare the store
_SMALLEST_SAMPLE = _SMALLEST_WINDOW = 400
_OVERHEAD_SHARE = 0.008  # of the budget, for a hidden prompt or a chat template, which do not grow
_USUAL_BUDGET = 100_000
_UNREPORTED_GROWTH = 1.15
_SCRIPT_CLASSES = 5
_ASCII, _DIGITS = bytes(range(128)), b"0123456789"


class Counts(NamedTuple):
    """A request by our own count."""

    total: int = 0
    sure: int = 0  # plain text, without what servers leave out or price in their own ways
    new: int = 0  # from the last reply on, which is all that a gateway may report when the rest was cached
    largest: int = 0  # of one message
    has_media: bool = False


def calibrated(guesses: Guesses, ours: Counts, theirs: int, budget: int | None) -> Guesses:
    """One odd figure changes nothing: a ratio moves only as far as two figures in a row agree."""
    if (seen := ratio_of(ours, theirs, budget)) is None:
        return guesses
    ratio, before = guesses.ratio, guesses.unconfirmed_ratio
    if before and (before > ratio) == (seen > ratio) and not _is_near(seen, ratio):
        ratio = min(before, seen, key=lambda figure: abs(figure - guesses.ratio))
    return guesses.but(ratio=ratio, unconfirmed_ratio=None if _is_near(seen, ratio) else seen)


def ratio_of(ours: Counts, theirs: int, budget: int | None) -> float | None:
    """The ratio to expect when the conversation has grown to its budget, or None for a figure that tells nothing."""
    if ours.total < min(_SMALLEST_SAMPLE, (budget or _USUAL_BUDGET) // 8) or theirs < ours.sure / 2:
        return None
    scale, excess = max(ours.total, budget or _USUAL_BUDGET), theirs - ours.total
    fixed = excess if ours.has_media or excess < 0 < ours.total - ours.sure + excess else 0
    fixed = fixed or max(0, min(excess, int(_OVERHEAD_SHARE * scale)))
    ratio = 1 + (excess - fixed) / ours.total + fixed / scale
    return round(min(HIGHEST_RATIO, max(LOWEST_RATIO * ours.sure / ours.total, 0.1, ratio)), 3)


def shows_truncation(plateau: Plateau, ours: Counts, theirs: int) -> bool:
    """A low figure alone is no proof. It must just fill a window, or have stopped rising while the input grew."""
    if theirs < _SMALLEST_WINDOW or theirs <= min(2 * ours.new + 256, ours.new + ours.sure / 4):
        return False
    is_canned = theirs == plateau.theirs and not plateau.has_risen
    one_message = 0 if plateau.ours else min(ours.largest, theirs // 5)  # for a history that arrives far too long
    if theirs < ours.sure * min(1, plateau.ratio or 1) / 2 and _is_usual_window(theirs, one_message):
        return not (is_canned and 4 * plateau.ours < theirs)
    is_short = theirs * _UNREPORTED_GROWTH < min(ours.sure * plateau.ratio, plateau.theirs + _least_rise(plateau, ours))
    return is_short and _is_on(plateau, ours, theirs) and (not is_canned or _is_usual_window(theirs))


def next_plateau(plateau: Plateau, ours: Counts, theirs: int) -> Plateau:
    if _is_on(plateau, ours, theirs):
        return plateau
    ratio, has_risen = theirs / max(1, ours.sure), 0 < plateau.theirs < theirs and plateau.ours < ours.sure
    # One figure that is too high must not make the next ones look low.
    return Plateau(ours.sure, theirs, min(ratio, plateau.theirs / max(1, plateau.ours) or 1), has_risen)


def script_class(text: str) -> int:
    """0 for English, and more for more Chinese, Cyrillic and the like."""
    data = text.encode(errors="replace")
    return min(_SCRIPT_CLASSES - 1, _SCRIPT_CLASSES * len(data.translate(None, _ASCII)) // max(1, len(data)))


def most_tokens(text: str, ours: int) -> int:
    """What a small vocabulary may make of a text: a token for each digit, and for each byte outside ASCII."""
    data = text.encode(errors="replace")
    return int(1.2 * ours) + len(data.translate(None, _ASCII)) + len(data) - len(data.translate(None, _DIGITS))


def _is_on(plateau: Plateau, ours: Counts, theirs: int) -> bool:
    """A server that drops whole messages reports figures up to one message below its window."""
    rise, fall = _least_rise(plateau, ours), min(0.4 * plateau.theirs, ours.largest * max(1, plateau.ratio))
    return rise > 0 and -fall <= theirs - plateau.theirs < rise / 5


def _least_rise(plateau: Plateau, ours: Counts) -> float:
    """A ratio above 1 may come from what does not grow, such as a hidden prompt or sealed reasoning."""
    return (ours.sure - plateau.ours) * min(1, plateau.ratio)


def _is_usual_window(tokens: int, short_by: int = 0) -> bool:
    """A power of two, or a few tokens short of one."""
    return tokens > 500 and (1 << (tokens - 1).bit_length()) - tokens <= 8 + short_by


def _is_near(one: float, other: float) -> bool:
    return abs(one - other) <= _SMALLEST_STEP * other
