"""Regular expressions that classify text: errors, outages, limits, empty results, finish tools."""

import re
from functools import lru_cache
from typing import Literal

from agentloop.apis.base import SPENT_QUOTA
from agentloop.diagnosis.features.envelopes import unwrapped, without_footer
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.trace.blocks import Result
from agentloop.trace.reminders import PhraseSet

ResultKind = Literal["limit", "quota", "outage", "error", "pending", "empty", "useful"]
FAILING = ("limit", "quota", "outage", "error")

_EXIT = r"\b(?:exit(?:ed)?(?: with)?[ _]?(?:code|status)|return ?code)\W{0,4}"
FAILED_EXIT = PhraseSet(_EXIT + r"[1-9]", cues="exit|return")
_COMMAND_RAN = PhraseSet(_EXIT, "traceback", cues="exit|return|traceback")
REJECTED = PhraseSet(r"\A.{0,80}\b(?:was|been|is) (?:rejected|refused|denied|blocked)\b")
ERROR = PhraseSet(
    *REJECTED.phrasings,
    r"\A\W*(?:\w+\W+){0,2}(?:error|fatal|failed|failure|exception|invalid|denied|forbidden)\b",
    r"\A\W*(?:\w+\W+)?(?:incorrect|wrong|rejected|refused)\b",
    r"\A\W*(?:missing|cannot|can't|could not|couldn't|unable to|unknown|unauthori[sz]ed)\b",
    r"^\W*(?:[\w.]*(?:error|exception)|fatal|e):",
    r"traceback \(most recent|command not found|no such file or|permission denied|access denied",
    r'"(?:ok|success)": ?false|"error": ?["{]|"status": ?"(?:error|failed)',
    r"""is_?error\W{1,4}true""",
    r"\b4\d\d:? (?:not found|forbidden|unauthori[sz]ed|bad request)",
    r"\A.{0,80}is not a valid (?:tool|function)",
    r"(?<![\w.])[1-9]\d* (?:failed|failing|errors?)\b(?!:? ?0)|^fail(?:ed)?\b",
    r"\A.{0,24}(?:fehler|erreur|errore|erro\b|ошибка|错误|失败|エラー|失敗|오류)",
)
TIMED_OUT = PhraseSet(r"timed.?out|time.?out (?:after|exceeded|expired)", _EXIT + r"124\b")
NETWORK = PhraseSet("connect|request|read|socket|gateway|upstream|http|server")
_TROUBLE = PhraseSet("error|fail|not found|cannot|unable|invalid|emerg")
_BUSY = (
    "繁忙|稍后|超时|混雑|しばらく|später erneut|später noch|später wieder|überlastet|"
    "nicht erreichbar|nicht verfügbar|más tarde|no disponible|plus tard|mais tarde|più tardi|"
    "indisponib|позже"
)
OUTAGE = PhraseSet(
    r"\b(?:http|status|error|code)[\W_a-z]{0,8}(?:408|429|50[0234]|529)\b",
    r"\A\W*(?:408|429|50[0234]|529) (?:bad|err|gate|inter|over|req|serv|too|unav)",
    r"(?:service|temporar\w+|currently|server|backend|upstream) (?:is )?(?:un|not )availab",
    r"bad gateway|gateway time|internal server error|too many requests|overloaded",
    # Not as part of a path or a name in someone's code.
    r"(?<![\w/@])(?:throttl|rate[ -]?limit|rate_limit(?:ed|_e[rx]|_reached|\W*$))",
    r"(?:try|retry) (?:again )?(?:later|in \d|after|shortly)|no healthy upstream",
    r"connection (?:was )?(?:refused|reset|aborted|closed|error|lost|failed)|connectionerror",
    r"refused (?:the connection|to connect)|(?:host|service) (?:is )?(?:unreachable|offline)",
    r"econn(?:refused|reset)|etimedout|eai_again|socket hang up|network is unreachable",
    r"(?:connect\w*|request|read|socket|upstream|operation|query|tool) (?:has )?timed?[ _-]?out",
    r"timeouterror|deadline.exceeded|timed out after|temporary failure",
    r"(?:for|under|undergoing|in|scheduled) maintenance|maintenance (?:mode|window|in progress)",
    r"(?:failed|unable) to (?:connect|reach|acquire|lock)|could not (?:connect|reach|get lock)",
    r"database is locked|(?:server|resource|service|upstream|backend) (?:is )?(?:busy|down)",
    r"(?:at|over) capacity|(?:did not|didn't) respond|not responding|no response from",
    r"\bis (?:not |dis)connected",
    _BUSY,
    cues="408|429|500|502|503|504|529|availab|gateway|server error|too many|overloaded|throttl|"
    "rate|try |upstream|conn|reach|offline|timeout|timed|time out|time-out|time_out|eai_|hang up|"
    f"deadline|temporar|maintenance|acquire| lock|busy| down|capacity|respon|{_BUSY}",
)
QUOTA = PhraseSet(SPENT_QUOTA)
_STEPS = r"(?:tool.?(?:call|use|invocation)|call|step|turn|iteration|round|action|tool)s?"
_CEILING = r"(?:(?<!rate.)(?<!token.)limit|budget|cap|allowance|max|maximum)"
_SPENT = r"(?:reached|exceeded|hit|exhausted|spent|used up)"
_ALLOWANCE = rf"(?:{_STEPS}[ _-]{_CEILING}|{_CEILING}[\w ]{{0,16}}?[ _]{_STEPS}(?! stack| per min))"
LIMIT = PhraseSet(
    rf"\b{_ALLOWANCE}\b.{{0,30}}\b{_SPENT}|\b{_SPENT}\b.{{0,30}}\b{_ALLOWANCE}\b",
    rf"\b{_CEILING} {_SPENT}\W+\d+ {_STEPS}\b(?! per (?:min|sec))|no {_STEPS} (?:left|remain)",
    rf"\b(?:no more|no further|too many|out of|used (?:up )?all(?: of)?(?: your| \d+)?) {_STEPS}\b",
    r"\blimit of \d+ (?:times|uses|calls)\b(?! per (?:min|sec|hour|day|month)| an? )",
    rf"budget (?:is |has been )?{_SPENT}|do not (?:call|use|make) (?:any )?(?:more|further)",
    cues="reached|exceeded|hit|exhausted|spent|used |left|remain|more|further|many|out of|limit of",
)
STILL_GOING = PhraseSet(
    r"still (?:running|in progress|working|pending)|no new output|check back|please wait",
    r"处理中|运行中|进行中|排队|実行中|処理中",
    r"läuft noch|in bearbeitung|en curso|en proceso|en cours",
)
_UNFINISHED = (
    r"(?:pending|running|queued|waiting|processing|in.progress|building|starting|provisioning"
    r"|deploying|initiali[sz]ing|scheduled|working|creating|rendering|underway)"
)
PENDING = PhraseSet(
    rf"\b(?:status|state|phase|still|job|task|build|process|is)\W{{1,4}}(?:\S+ )?{_UNFINISHED}\b",
    rf"\A\W*(?:\S+ ){{0,3}}{_UNFINISHED}\b.{{0,30}}\Z|^\W*{_UNFINISHED}\W*$",
    r"\bnot (?:yet )?(?:ready|finished|complete|done)|\bnot (?:\w+ ){0,2}yet\b",
    r'"(?:done|ready|finished|completed?)": ?false',
    r"_in_progress\b|\b(?:container|pod)(?:creat|init)",
    cues="ing|queued|progress|scheduled|underway|not |false|container|pod",
)
EMPTY = PhraseSet(
    r"\A\W*(?:(?:null|none|nil|undefined|no output|empty)\W*)?(?:" + _EXIT + r"0\W*)?\Z",
    r'\A\{(?:\s*"\w+": ?(?:\[\]|\{\}|null|""|0|true),?)*\s*"\w+": ?(?:\[\]|null|"")'
    r'(?:,\s*"\w+": ?(?:0|null|false))*\s*\}\Z',
    r'\A\{[^][]*"(?:results|items|data|hits|matches|rows|records|documents)": ?\[\][^][]*\}\Z',
    r"\A\W*(?:no|0|zero) (?:\w+ )?(?:results?|match\w*|hits|rows|records|items|files)\b.{0,20}\Z",
    r"\A(?s:(?!.*(?:\bok|succe|true)).{0,60}(?:\[\]|\[null\]|nothing found|no results).{0,80})\Z",
    r"\A.{0,60}(?:(?:beyond|past) (?:the )?(?:end|last)|no (?:more|content)|out of range).{0,80}\Z",
)
EXPLAINING = PhraseSet(
    r"\b(?:if|when|whenever|means|indicates|should|in case|such as|e\.g\.)\b.{15}"
)
"""A line about failures, as opposed to a line that reports one."""

_REJECTIONS = {
    "unknown-tool": PhraseSet(
        r"(?:unknown|no such|unrecogni[sz]ed|invalid|not a valid) (?:tool|function)\b",
        r"\b(?:tool|function) \S+ (?:was |is )?(?:not found|does not exist|not available)",
        r"unavailable tool|\b(?:tool|function) \S+ is not registered",
    ),
    "invalid-json": PhraseSet(r"(?:pars|decod)\w+ .{0,30}arguments|arguments.{0,30}valid json"),
    "schema-violation": PhraseSet(
        r"validation ?(?:error|failed)|invalid (?:tool )?(?:arguments|parameters|input) (?:for|to)",
        r"required (?:property|parameter|field|(?:positional )?argument)|unexpected keyword arg",
        r"not a valid (?:value|date|format)",
        r"invalid (?:\w+ ){0,2}(?:format|value|parameter|argument)",
        r"missing (?:\S+ ){0,3}(?:parameter|argument)|must be (?:an? |one of|in the form)",
        r"field required|mandatory (?:\w+ )?parameter|not in the .{0,24}schema",
        r"arguments .{0,30}are invalid|parameter \S+ is expected to be",
        r"error -32602\b|invalid_type",  # JSON-RPC's code for bad parameters
    ),
}
GAVE_UP = PhraseSet(r"stuck|loop.{0,8}detect|doom.?loop|too.many.\w*err|consecutive|repeat")
"""Why a harness ended a run, where that was its own check for loops or for repeated errors."""
FAREWELL = PhraseSet(
    r"\b(?:thanks?|(?:good)?bye|farewell|cheers|take care|pleasure|you.re welcome|next time)\b",
    r"\bhave an? \w+ (?:day|one|evening)|\byou (?:too|as well)\b|all the best|best wishes|see you",
    r"danke|gracias|merci|谢谢|再见",
)
FOUND_NOTHING = PhraseSet(r"match|found|result|\[\]")
"""Among empty results, those of a search, as opposed to a command that printed nothing."""
ASKS_BY_NUMBER = PhraseSet(r"\w #?\d+[^.:!?()[\]\n]*\?\Z")
"""A question about one numbered thing, as opposed to a reminder with a counter."""
LOOP_WARNING = PhraseSet(
    r"system.reminder|\bloop (?:detect|warn)|\bin a loop|\byou (?:\w+ ){0,3}(?:repeat|already)",
    r"(?:repeat|identical|duplicate|same)\w* (?:\w+ ){0,2}(?:call|arg|tool|command|action)",
)
STOP_NOTICE = PhraseSet(
    r"\bloop(?:ing)? (?:was )?detect|doom.?loop|\bneed more steps|\bstopped due to",
    r"\bhook (?:error|feedback|blocked|stopped|denied)|(?:stop|by|by a) hook\b",
    r"\b(?:interrupted|cancell?ed|aborted|rejected) by (?:the )?user|\buser doesn't want",
    r"\b(?:give|provide|return) (?:\w+ ){0,4}final answer",
    *LIMIT.phrasings,
    cues="|".join(["loop|stopped due|hook|user|final answer", *LIMIT.cues]),
)
"""What a harness says when it, or a person, interrupts a run."""
RECEIPT = PhraseSet(
    r"success|\b(?:ok|done|sent|saved|queued|created|updated|added|recorded|posted|written)\b"
)

SUMMARY = PhraseSet(r"summar|compact|condens|zusammenfass|résum|resum[ei]|总结|摘要|要約")

FINISH_NAME = PhraseSet(
    r"(?:\b|_)(?:hand_?(?:off|over)|give_up|final_(?:answer|res\w+|output))(?:\b|_)|^transfer_to_",
    r"^(?:finish|done|submit|terminate|exit|answer|conclude|escalate\w*|attempt_completion)$",
    r"^(?:respond|reply)(?:_to_user)?$|\bend_(?:call|conversation|chat|task|run|session)",
)
HANDOFF_NAME = PhraseSet(r"hand.?(?:off|over)|transfer|delegate|switch")
HANDOFF_DESCRIPTION = PhraseSet(r"\A(?:hand|transfer).{0,60}\b(?:agent|assistant|human|specialist)")
LIKELY_FINISH_NAME = PhraseSet(
    r"(?:\b|_)(?:finish(?:ed)?|final|submit|done|transfer|complete)(?:\b|_)"
)
FINISH_DESCRIPTION = PhraseSet(
    r"\A(?:finish|submit|transfer|conclude|hand.?(?:off|over))|\bfinal (?:answer|re[sp]\w+|output)",
    r"\b(?:end|finish|terminate|transfer)s? the (?:run|task|conversation|session|user|loop)",
    r"\b(?:return|give|provide|deliver|submit)s? (?:the|your) (?:answer|solution)\b",
    r"\bstructured (?:output|response|answer|report)",
    r"(?<!returns )\b(?:when|once|that) "
    r"(?:you are |you're |the (?:task|work) is )?(?:done|finished|complete)",
)
TARGET_FIELD = PhraseSet(
    r"(?:\b|_)(?:id|path|file|url|to|dest\w*|account|amount|item|key|number|job|name|email)s?$",
    r"(?:\b|_)(?:title|price|total|sku|order|customer|user|ticket|sql|query|command)s?$",
)
"""A call with such an argument acts on one thing among many, so it may well not end a run."""

COUNTED_NOUNS = r"(?:step|turn|call|attempt|retr[yi]e?|tr[yi]e?|iteration|request|token)s?"
"""Nouns whose numbers are a harness's tally, and no news."""

COMMAND_FIELDS = frozenset("command cmd code script keystrokes".split())
RUNNABLE_FIELDS = COMMAND_FIELDS | {"input", "action"}
OPERATIVE_FIELDS = frozenset("command cmd code script query pattern sql url".split())
COMMENTARY_FIELDS = frozenset(
    "explanation justification purpose rationale reason reasoning thought thinking intent why "
    "description comment".split()
)
SOMETIMES_CONTENT = frozenset(("description", "comment"))
"""Fields that are commentary beside a command or a query, but content in a ticket or a review."""


def result_kind(result: Result) -> ResultKind:
    return text_kind(result.text, result.is_error)


def text_kind(text: str, is_error: bool) -> ResultKind:
    """Classify a result's text as an error, an outage, pending, etc., by its start and its end."""
    if '"text"' in text[:100] and (inner := unwrapped(text, ("content", "text"))) != text:
        return text_kind(inner, is_error or f"{text[:40]}\n{text[-40:]}" in ERROR)
    if len(text := without_footer(text)) <= Thresholds.short_text:
        return _classify(text, is_error, whole=True)
    return _classify(f"{text[:200]}\n{text[-400:]}", is_error, whole=False)


@lru_cache(maxsize=256)
def _classify(text: str, flagged: bool, whole: bool) -> ResultKind:
    # A document may mention anything, so only its last lines show how the call went.
    lines = text.strip().splitlines()[0 if whole else -3 :]
    failed = flagged or text in FAILED_EXIT or "\n".join(lines) in ERROR
    report = text if failed else "\n".join(filter(_is_status_line, lines if whole else lines[-1:]))
    if report in LIMIT:
        return "limit"
    if failed and report in QUOTA:
        return "quota"
    if report in OUTAGE:
        return "outage"
    if failed:
        return "error"
    if text in STILL_GOING or (whole and text in PENDING):
        return "pending"
    return "empty" if whole and text in EMPTY else "useful"


def _is_status_line(line: str) -> bool:
    """Whether a line could be a status report, as opposed to a paragraph or an explanation."""
    return line.count(". ") < 3 and line not in EXPLAINING


def rejection_in(failure: str) -> str | None:
    """Return the rule that fits a harness's rejection of a call, or None if the command ran."""
    opening = failure[:200]
    if f"{opening}\n{failure[-200:]}" in _COMMAND_RAN:
        return None
    return next((rule for rule, family in _REJECTIONS.items() if opening in family), None)


def is_only_exit_status(failure: str) -> bool:
    return re.sub(rf"(?:command )?{_EXIT}\d+", "", failure.lower()) in EMPTY


def error_line(failure: str) -> str:
    """Return the line of an error text that says what went wrong, or else the whole text."""
    lines = [line for line in failure[-4000:].splitlines() if len(line.strip()) > 8]
    for family in (LIMIT, OUTAGE, ERROR, _TROUBLE):
        if line := next((line for line in reversed(lines) if line in family), None):
            return line.strip()
    return failure
