"""Prices a reply at list price, from genai-prices' rates and our own multipliers for tiers."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from time import time as now
from typing import Any, NamedTuple, TypeVar

from agentloop.trace.blocks import WIRE
from agentloop.trace.fields import END_OF_DATES, object_at
from agentloop.trace.jsontext import Json
from agentloop.trace.text import one_line
from agentloop.trace.usage import count_in, passes_in, tokens_in

T = TypeVar("T")

_PERIOD_SECONDS = 1800
"""How long a rate is cached. Rates change at midnight, or on the half hour for off-peak."""
_WARNING = "agentloop: no price is known for the %s %r, so it counts as %g times the standard rate."

_PRICE_KEYS = {
    "input": ("input_mtok",),
    "output": ("output_mtok",),
    "cache_read": ("cache_read_mtok", "input_mtok"),
    "cache_write": ("cache_write_mtok", "input_mtok"),
    "hour_cache_write": ("cache_write_1h_mtok", "cache_write_mtok", "input_mtok"),
    "search": ("web_searches_kcount",),
    "request": ("requests_kcount",),
}
"""For each unit that is billed, where genai-prices lists its rate. Later keys are fallbacks."""
_PER_THOUSAND = ("search", "request")

_Rates = dict[str, list[tuple[int, float]]]
"""For each unit, its dollars above each size of context. The largest size comes first."""

_UNDECIDED = ("", "auto", "unspecified", "traffic_type_unspecified")
_NO_SURCHARGE = (
    *("", "default", "standard", "standard_only", "on_demand", "on_demand_offpeak", "batch"),
    *("scale", "reserved", "provisioned_throughput", "performance"),  # capacity bought in advance
    *("global", "not_available"),
)
_ALIASES = {"fast": "priority", "on_demand_priority": "priority", "on_demand_flex": "flex"}
"""OpenAI's and Vertex AI's other names for service tiers."""
_MULTIPLIERS: dict[tuple[str, str], dict[str, float]] = {
    # From the price table of LiteLLM 1.115. Where models differ, the usual multiplier is taken.
    ("service_tier", "ultrafast"): {"*": 6},
    # Anthropic's priority tier is capacity that is bought in advance, with no rate of its own.
    ("service_tier", "priority"): {"anthropic/*": 1, "google/*": 1.8, "aws/*": 1.75, "*": 2},
    ("service_tier", "flex"): {"openai/*": 0.5, "google/*": 0.5, "aws/*": 0.5},
    ("inference_geo", "us"): {"*claude*": 1.1},
    # From genai-prices' other Claude models, and for Opus 4.6 from Anthropic's fast mode page.
    # Opus 4.7 is assumed to have cost the same as 4.6.
    ("speed", "fast"): {"*claude-opus-4-[67]*": 6, "*claude*": 2},
    # An estimate for Bedrock's latency-optimized inference, which neither price table lists.
    ("speed", "optimized"): {"aws/*": 1.25},
    # From OpenAI's data residency page: for models released since March 2026.
    ("endpoint", "openai-regional"): {"openai/gpt-5.[4-9]*": 1.1, "openai/gpt-[6-9]*": 1.1},
    # LiteLLM's usual uplift. It is applied to every model, though older ones may have none.
    ("endpoint", "vertex-regional"): {"*": 1.1},
}
"""For each option and value, the multiple of the standard rates by pattern of `provider/model`."""
_ENDPOINTS = {
    "*.api.openai.com": "openai-regional",
    "*-aiplatform.googleapis.com": "vertex-regional",
    "aiplatform.*.rep.googleapis.com": "vertex-regional",
}
"""The hosts that have a surcharge, which neither a request nor its reply states."""


class _Tier(NamedTuple):
    """The options that change a model's rates. An option that nothing states is empty."""

    service_tier: str
    speed: str
    inference_geo: str
    endpoint: str


class _Listing(NamedTuple):
    """The provider and the name under which genai-prices lists a model."""

    provider: str | None
    model: str
    id: str
    """The `provider/model` that genai-prices resolves those to."""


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
    tier = _tier_of(usage, settings, reply, host)
    period = int((time if time and 0 < time < END_OF_DATES else now()) // _PERIOD_SECONDS)
    searches = count_in(usage.get("server_tool_use"), "web_search_requests")
    usd = _cost(_rates(listing, tier, period), 0, request=1, search=searches)
    for each in passes_in(usage):
        tokens = tokens_in(each)
        for_an_hour = count_in(each.get("cache_creation"), "ephemeral_1h_input_tokens")
        usd += _cost(
            _rates(_billed_listing(each.get("model"), listing) or listing, tier, period),
            tokens.context,
            input=tokens.input,
            output=tokens.output,
            cache_read=tokens.cache_read,
            cache_write=max(tokens.cache_write - for_an_hour, 0),
            hour_cache_write=for_an_hour,
        )
    return round(usd, 12)


def _cost(rates: _Rates, context: int, **counts: int) -> float:
    """Return the dollars for these counts of units, in a context of this many tokens."""
    usd = 0.0
    for unit, count in counts.items():
        for start, rate in rates[unit]:
            if context > start:
                usd += count * rate
                break
    return usd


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
def _rates(listing: _Listing, tier: _Tier, period: int) -> _Rates:
    """Return the listed rates, times our multiplier for each option that the listing ignores.

    Cached, since the library takes longer over one sum than diagnosis takes over a turn.
    """
    options = tier._asdict()
    listed = _listed_rates(listing, options, period)
    rates = dict(listed)
    for option, value in options.items():
        factor = _multiplier(option, value, listing.id)
        if factor == 1 or listed != _listed_rates(listing, options | {option: ""}, period):
            continue
        for unit in rates.keys() - _PER_THOUSAND:
            # Cache reads get no discount, as many models give none.
            times = max(factor, 1) if unit == "cache_read" else factor
            rates[unit] = [(start, rate * times) for start, rate in rates[unit]]
        if not _is_known(option, value):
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

    rates = {}
    for unit, keys in _PRICE_KEYS.items():
        values: Iterator[Any] = (getattr(listed, key) for key in keys)
        value = next((value for value in values if value is not None), 0)
        steps = [(-1, value)]
        if isinstance(value, genai_prices.types.TieredPrices):
            steps = [(-1, value.base), *((step.start, step.price) for step in value.tiers)]
        per = 1000 if unit in _PER_THOUSAND else 1_000_000
        rates[unit] = [(start, float(usd) / per) for start, usd in reversed(steps)]
    return rates


def _tier_of(usage: Json, settings: Json, reply: Json | None, host: str | None) -> _Tier:
    """Read each option from the reply or else from the request, which a server may overrule."""
    # An OpenAI reply states its tier beside the usage, so also in a stream that has no usage.
    served = usage.get("service_tier"), object_at(reply, WIRE).get("service_tier")
    service = _first_stated(*served, settings.get("service_tier"), settings.get("serviceTier"))
    return _Tier(
        service_tier=_ALIASES.get(service, service),
        speed=_first_stated(usage.get("speed"), settings.get("speed")),
        inference_geo=_first_stated(usage.get("inference_geo"), settings.get("inference_geo")),
        endpoint=_first_match(_ENDPOINTS, host or "") or "",
    )


def _is_known(option: str, value: str) -> bool:
    return value in _NO_SURCHARGE or (option, value) in _MULTIPLIERS


def _multiplier(option: str, value: str, model: str) -> float:
    """Return the multiple of the standard rates that a `provider/model` costs with this option.

    An unknown value gets the option's highest multiplier, so that a cost cap still holds.
    """
    if not _is_known(option, value):
        known = (_multiplier(*key, model) for key in _MULTIPLIERS if key[0] == option)
        return max(known)
    return _first_match(_MULTIPLIERS.get((option, value), {}), model) or 1


def _first_match(by_pattern: dict[str, T], name: str) -> T | None:
    return next((each for pattern, each in by_pattern.items() if fnmatchcase(name, pattern)), None)


def _first_stated(*values: object) -> str:
    for value in values:
        if isinstance(value, str) and value.lower() not in _UNDECIDED:
            return value.lower()
    return ""
