"""Recognises a harness's scripted reminders and format complaints, and usage-limit notices."""

import re
from functools import cached_property

OUR_VOICE = "[agentloop]"
"""The prefix of the guard's messages to the model, which never count as progress."""
_LONGEST_REMINDER = 1200
_LONGEST_NOTICE = 200


class PhraseSet:
    """Lower-case regexes that are tested with `text in family`. Compiled lazily, for start-up.

    `cues` holds words, between bars, of which every match contains one. Looking for them first
    is ten times as fast as a long pattern.
    """

    def __init__(self, *phrasings: str, cues: str = "") -> None:
        self.phrasings, self.cues = phrasings, cues.split("|")

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(self.phrasings), re.MULTILINE)

    def __contains__(self, text: str) -> bool:
        text = text.lower()
        return any(map(text.__contains__, self.cues)) and self.pattern.search(text) is not None


COMPLAINT = PhraseSet(
    r"format\w* error|(?:invalid|wrong|incorrect|required|expected|correct) (?:\w+ )?format",
    r"(?:not|n't|failed to|unable to) (?:be )?pars|pars\w+ (?:error|fail)|unpars|malformed",
    r"error (?:in |while )?(?:\w+ )?parsing|formatted (?:using|as|with|in) (?:xml|json)",
    r"(?:conform to|follow|match) the (?:\w+ ){0,2}format",
    r"not (?:formatted|valid json)|exactly one (?:\w+ ){0,2}(?:action|block|call|command)",
    r"\bno (?:valid )?(?:action|command|code block)s?\b|missing .?action",
    r"(?:invalid|unrecogni[sz]ed) (?:action|response|reply|output)",
    r"(?:reply|respon\w+|answer|output) .{0,40}(?:format\b|json|xml|\btags?\b|code block|fenced)",
    cues="form|pars|json|xml|exactly one|action|command|code block|tag|fenced|invalid|unrecog",
)
REMINDER = PhraseSet(
    r"(?:have|did)(?: not|n't) (?:\w+ )?(?:call|use|finish|complete)|must (?:call|use) ",
    r"\bcontinue (?:with|working|the task|on)|keep (?:going|working)",
    r"\b(?:you are|you.re|task is) not (?:yet )?(?:done|finished|complete)",
    r"system.reminder|\breminder:|\bhook\b|automated message|(?:steps?|turns?) (?:left|remaining)",
    r"\bloop (?:was )?detected",
    re.escape(OUR_VOICE),
    cues="not |n't |must |continue |keep |reminder|hook|automated|left|remaining|loop",
)
LIMIT_NOTICE = PhraseSet(
    r"\Ayou(?:'ve| have) (?:used up|hit|reached|exceeded) your .{0,30}(?:limit|quota|allowance)"
    r".{0,120}(?:reset|try again|upgrade)",
    r"\A(?:api error\W+(?:429|rate)|(?:\S+ ){0,3}(?:usage|session|weekly|hour) limit reached)",
)


def sounds_scripted(text: str) -> bool:
    """Return whether text reads like a harness's reminder to go on, or its format complaint."""
    return len(text) < _LONGEST_REMINDER and (text in REMINDER or text in COMPLAINT)


def is_limit_notice(reply: str) -> bool:
    """Return whether a reply is a provider's usage-limit notice that a bridge passed on."""
    return len(reply) < _LONGEST_NOTICE and reply in LIMIT_NOTICE
