"""Prices a reply at list price, from genai-prices' rates and our own multipliers for tiers."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from time import time as now
from typing import Any, NamedTuple

from agentloop.trace.fields import END_OF_DATES
from agentloop.trace.jsontext import Json
from agentloop.trace.text import one_line
from agentloop.trace.tiers import Tier, is_known, multiplier, tier_of
from agentloop.trace.usage import count_in, passes_in, tokens_in

_PERIOD_SECONDS = 1800
"""How long a rate is cached. Rates change at midnight, or on the half hour for off-peak."""
_WARNING = "agentloop: no price is known for the %s %r, so it counts as %g times the standard rate."


class _Listing(NamedTuple):
    provider: str | None
    model: str
    id: str
    """The `provider/model` that genai-prices resolves those to."""


class _Rate(NamedTuple):
    """The dollars for one unit. Above a step's context size, every unit costs that step's rate."""

    base: float = 0
    steps: tuple[tuple[int, float], ...] = ()

    def at(self, context: int) -> float:
        for start, rate in self.steps:
            if context > start:
                return rate
        return self.base

    def times(self, factor: float) -> "_Rate":
        steps = tuple((start, rate * factor) for start, rate in self.steps)
        return _Rate(self.base * factor, steps)


class _Rates(NamedTuple):
    input: _Rate
    output: _Rate
    cache_read: _Rate
    cache_write: _Rate
    hour_cache_write: _Rate
    search: _Rate
    request: _Rate

    def times(self, factor: float) -> "_Rates":
        """Multiply the rates of tokens. Cache reads get no discount, as many models give none."""
        return self._replace(
            input=self.input.times(factor),
            output=self.output.times(factor),
            cache_read=self.cache_read.times(max(factor, 1)),
            cache_write=self.cache_write.times(factor),
            hour_cache_write=self.hour_cache_write.times(factor),
        )

    def token_cost(self, usage: Json) -> float:
        tokens = tokens_in(usage)
        size = tokens.context
        for_an_hour = count_in(usage.get("cache_creation"), "ephemeral_1h_input_tokens")
        return (
            tokens.input * self.input.at(size)
            + tokens.output * self.output.at(size)
            + tokens.cache_read * self.cache_read.at(size)
            + max(tokens.cache_write - for_an_hour, 0) * self.cache_write.at(size)
            + for_an_hour * self.hour_cache_write.at(size)
        )


def has_price(model: str | None) -> bool:
    return _listing_of(model) is not None


def price(
    usage: Json,
    settings: Json,
    reply: Json | None = None,
    time: float | None = None,
    host: str | None = None,
) -> float | None:
    """Return the dollars for one exchange at `time`, or None if the model's price is unknown.

    `settings` are the request's, and `reply` is the rest of the answer. What the answer says of
    the model and the tier counts before what was asked for. So before there is an answer, pass
    an estimate as `usage`, and the tier is the one in `settings`. `host` is the server's.
    """
    asked = _listing_of(settings.get("model"))
    listing = _billed_listing((reply or {}).get("model"), asked)
    if listing is None:
        return None
    tier = tier_of(usage, settings, reply, host)
    period = int((time if time and 0 < time < END_OF_DATES else now()) // _PERIOD_SECONDS)
    rates = _rates(listing, tier, period)
    searches = count_in(usage.get("server_tool_use"), "web_search_requests")
    usd = rates.request.base + searches * rates.search.base
    for each in passes_in(usage):
        other = _billed_listing(each.get("model"), listing)
        usd += (_rates(other, tier, period) if other else rates).token_cost(each)
    return round(usd, 12)


def _billed_listing(answered_by: object, asked: _Listing | None) -> _Listing | None:
    if asked and asked.provider == "aws":  # only the request names the region, which sets the rate
        return asked
    return _listing_of(answered_by) or asked


def _listing_of(model: object) -> _Listing | None:
    return _look_up(model) if model and isinstance(model, str) else None


@lru_cache(maxsize=256)
def _look_up(model: str) -> _Listing | None:
    import genai_prices  # a quarter of a second, so only when there is something to price

    for provider, name in _candidate_names(model):
        with suppress(LookupError):
            found = genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider)
            return _Listing(provider, name, f"{found.provider.id}/{found.model.id}")
    return None


def _candidate_names(model: str) -> Iterator[tuple[str | None, str]]:
    """Yield each provider and name that a model may be listed under. None is its maker.

    The maker comes early, since a reseller's listing often leaves out searches and tiers.
    """
    bare = model.rpartition("/")[2]  # also the end of an ARN or of a Vertex path
    if "anthropic." in bare:
        yield "aws", bare
    yield None, model.replace("@", "-")
    yield None, bare.replace("@", "-")
    if "@" in bare:
        yield "google", bare
    if "." in bare:
        yield "aws", bare
    yield "litellm", model  # the library's word for `provider/name`
    yield "openai", bare
    if "/" in model:
        yield "openrouter", model.removeprefix("openrouter/")


@lru_cache(maxsize=256)
def _rates(listing: _Listing, tier: Tier, period: int) -> _Rates:
    """Return the listed rates, times our multiplier for each option that the listing ignores.

    Cached, since the library takes longer over one sum than diagnosis takes over a turn.
    """
    options = tier._asdict()
    rates = listed = _listed_rates(listing, options, period)
    for option, value in options.items():
        factor = multiplier(option, value, listing.id)
        if factor != 1 and listed == _listed_rates(listing, options | {option: ""}, period):
            rates = rates.times(factor)
            if not is_known(option, value):
                logging.getLogger("agentloop").warning(_WARNING, option, one_line(value), factor)
    return rates


def _listed_rates(listing: _Listing, options: dict[str, str], period: int) -> _Rates:
    import genai_prices

    is_batch = options["service_tier"] == "batch"
    listed = genai_prices.calc_price(
        genai_prices.Usage(),
        listing.model,
        provider_id=listing.provider,
        genai_request_timestamp=datetime.fromtimestamp(period * _PERIOD_SECONDS, UTC),
        price_context=options | {"processing": "batch"} if is_batch else options,
    ).model_price

    def rate(per: int, *keys: str) -> _Rate:
        """Return the rate under the first listed key. Later keys are more general fallbacks."""
        values: Iterator[Any] = (getattr(listed, key) for key in keys)
        value = next((value for value in values if value is not None), 0)
        if not isinstance(value, genai_prices.types.TieredPrices):
            return _Rate(float(value) / per)
        steps = tuple((step.start, float(step.price) / per) for step in reversed(value.tiers))
        return _Rate(float(value.base) / per, steps)

    return _Rates(
        input=rate(1_000_000, "input_mtok"),
        output=rate(1_000_000, "output_mtok"),
        cache_read=rate(1_000_000, "cache_read_mtok", "input_mtok"),
        cache_write=rate(1_000_000, "cache_write_mtok", "input_mtok"),
        hour_cache_write=rate(1_000_000, "cache_write_1h_mtok", "cache_write_mtok", "input_mtok"),
        search=rate(1000, "web_searches_kcount"),
        request=rate(1000, "requests_kcount"),
    )
