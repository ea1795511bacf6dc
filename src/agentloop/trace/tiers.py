"""Reads an exchange's service tier, speed and region, and gives their price multipliers."""

from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar

from agentloop.trace.blocks import WIRE
from agentloop.trace.fields import object_at
from agentloop.trace.jsontext import Json

T = TypeVar("T")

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


class Tier(NamedTuple):
    """The options that change a model's rates. An option that nothing states is empty."""

    service_tier: str
    speed: str
    inference_geo: str
    endpoint: str


def tier_of(usage: Json, settings: Json, reply: Json | None, host: str | None) -> Tier:
    """Read each option from the reply or else from the request, which a server may overrule."""
    # An OpenAI reply states its tier beside the usage, so also in a stream that has no usage.
    served = usage.get("service_tier"), object_at(reply, WIRE).get("service_tier")
    service = _first_stated(*served, settings.get("service_tier"), settings.get("serviceTier"))
    return Tier(
        service_tier=_ALIASES.get(service, service),
        speed=_first_stated(usage.get("speed"), settings.get("speed")),
        inference_geo=_first_stated(usage.get("inference_geo"), settings.get("inference_geo")),
        endpoint=_first_match(_ENDPOINTS, host or "") or "",
    )


def is_known(option: str, value: str) -> bool:
    return value in _NO_SURCHARGE or (option, value) in _MULTIPLIERS


def multiplier(option: str, value: str, model: str) -> float:
    """Return the multiple of the standard rates that a `provider/model` costs with this option.

    An unknown value gets the option's highest multiplier, so that a cost cap still holds.
    """
    if not is_known(option, value):
        known = (multiplier(*key, model) for key in _MULTIPLIERS if key[0] == option)
        return max(known)
    return _first_match(_MULTIPLIERS.get((option, value), {}), model) or 1


def _first_match(by_pattern: dict[str, T], name: str) -> T | None:
    return next((each for pattern, each in by_pattern.items() if fnmatchcase(name, pattern)), None)


def _first_stated(*values: object) -> str:
    for value in values:
        if isinstance(value, str) and value.lower() not in _UNDECIDED:
            return value.lower()
    return ""
