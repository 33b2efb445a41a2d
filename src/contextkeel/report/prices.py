"""What requests cost: at the user's price, at the catalogue's, or else relative to one input token."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from contextkeel.errors import SettingsError
from contextkeel.profiles.catalogue import entry_for

_MILLION = 1_000_000
_HOUR_LONG_WRITE = 2  # times the price of input, at Anthropic


class Charge(NamedTuple):
    """The tokens of one request. `cached` is a part of `input`."""

    input: int
    cached: int
    output: int
    written: int | None = None  # to the cache; unless a log says otherwise, all that was not read from it
    written_for_an_hour: int = 0


class Rates(NamedTuple):
    """For one token."""

    input: float
    output: float
    cache_read: float
    cache_write: float


@dataclass(frozen=True)
class Price:
    tiers: tuple[tuple[int, Rates], ...]  # each for requests above that many input tokens, the largest first

    def with_caching(self, charge: Charge) -> float:
        rates, fresh = self.rates(charge.input), charge.input - charge.cached
        written = fresh if charge.written is None else charge.written
        writing = (written - charge.written_for_an_hour) * rates.cache_write
        writing += charge.written_for_an_hour * rates.input * _HOUR_LONG_WRITE
        return (
            charge.cached * rates.cache_read + writing + (fresh - written) * rates.input + charge.output * rates.output
        )

    def without_caching(self, charge: Charge) -> float:
        rates = self.rates(charge.input)
        return charge.input * rates.input + charge.output * rates.output

    def rates(self, input_tokens: int = 0) -> Rates:
        return next((rates for start, rates in self.tiers if input_tokens > start), self.tiers[-1][1])


RELATIVE = Price(((0, Rates(input=1, output=5, cache_read=0.1, cache_write=1.25)),))


@dataclass(frozen=True, kw_only=True)
class Pricing:
    """One unit for a whole report, since dollars and relative costs cannot be added."""

    prices: Mapping[str, Price]
    unit: str  # "USD" or "relative"
    basis: str  # for the reader


def show_cost(cost: float, unit: str) -> str:
    if unit == "relative":
        return f"{cost:,.0f} units"
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.{4 if cost >= 0.0001 else 6}f}"


def parse_price(text: str | None) -> Price | None:
    if text is None:
        return None
    try:
        numbers = [float(part.strip().removeprefix("$")) / _MILLION for part in text.replace("，", ",").split(",")]
    except ValueError:
        numbers = []
    if not 2 <= len(numbers) <= 4 or not all(0 <= number < math.inf for number in numbers):
        raise SettingsError(f"--price takes 2 to 4 prices per million tokens, such as 3,15,0.3,3.75; not {text!r}.")
    return Price(((0, Rates(*[*numbers, numbers[0], numbers[0]][:4])),))


def pricing_for(models: Iterable[str], given: Price | None) -> Pricing:
    names = sorted(set(models))
    if given:
        return Pricing(prices=dict.fromkeys(names, given), unit="USD", basis=f"Your prices: {_described(given)}.")
    known = {name: price for name in names if (price := _catalogue_price(name))}
    if unknown := [name for name in names if name not in known]:
        reason = f"No price is known for {unknown[-1][:80]!r}" if unknown[-1] else "A log names no model"
        basis = (
            f"{reason}, so costs are relative: an input token is 1 unit, and we assume 0.1 for a cache read, "
            "1.25 for a cache write and 5 for output. Give --model or --price for dollars."
        )
        return Pricing(prices=dict.fromkeys(names, RELATIVE), unit="relative", basis=basis)
    detail = f"{names[0][:80]}: {_described(known[names[0]])}" if len(names) == 1 else f"{len(names)} models"
    return Pricing(prices=known, unit="USD", basis=f"Prices from genai-prices for {detail}.")


def _described(price: Price) -> str:
    rates = price.rates()
    named = ", ".join(f"{name.replace('_', ' ')} ${rate * _MILLION:g}" for name, rate in rates._asdict().items())
    return f"{named} per million tokens" + (", more for long requests" if price.tiers[1:] else "")


@lru_cache(maxsize=1024)
def _catalogue_price(model: str) -> Price | None:
    if not (entry := model and entry_for(model)):
        return None
    listed = entry.get_prices(datetime.now(UTC))
    if listed.input_mtok is None or listed.output_mtok is None:
        return None
    columns = [listed.input_mtok, listed.output_mtok, listed.cache_read_mtok, listed.cache_write_mtok]
    columns = [listed.input_mtok if column is None else column for column in columns]
    starts = {0, *(tier.start for column in columns for tier in getattr(column, "tiers", ()))}
    return Price(tuple((start, Rates(*(_rate(each, start) for each in columns))) for start in sorted(starts)[::-1]))


def _rate(column: Any, start: int) -> float:
    reached = [tier.price for tier in getattr(column, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(column, "base", column)) / _MILLION
