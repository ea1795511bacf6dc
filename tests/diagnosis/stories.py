"""Generated runs of known shapes, the noise that they may carry, and the logs that hold them."""

# ruff: noqa: RUF001 (Chinese has punctuation of its own)

import json
from base64 import urlsafe_b64encode
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from hashlib import sha256
from itertools import chain, count, cycle, islice
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from hypothesis import Phase, settings
from hypothesis import strategies as st

import agentloop
from agentloop.trace.events import End, Message, RunStart
from agentloop.trace.writer import TraceWriter

START, PACE = 1_800_000_000, 7


class Phrase(NamedTuple):
    english: str
    german: str
    chinese: str


def phrases(table):
    return [Phrase(*row.strip().split(" | ")) for row in table.strip().splitlines()]


TASK = Phrase("Find the refund policy.", "Finde die Regeln zur Erstattung.", "请查找退款政策。")
FACTS = phrases("""
    Parcels leave the depot every morning. | Pakete gehen morgens ab. | 包裹每天早上离开仓库。
    Gift cards never expire. | Gutscheine verfallen nie. | 礼品卡永久有效。
    Our office is closed on Sundays. | Sonntags ist das Büro zu. | 办公室周日休息。
    Members collect points with each order. | Mitglieder sammeln Punkte. | 会员下单可以积分。
    Sofas are delivered by a partner. | Sofas liefert ein Partner aus. | 沙发由合作伙伴配送。
    Prices include all taxes. | Alle Preise enthalten Steuern. | 价格已经含税。
    Wool should be washed cold. | Wolle wäscht man am besten kalt. | 羊毛需要冷水清洗。
    Invoices arrive by email. | Rechnungen kommen per Mail. | 发票通过邮件寄出。
    Students get a discount in autumn. | Studenten sparen im Herbst. | 学生秋季享受折扣。
    Lamps ship without bulbs. | Lampen kommen ohne Leuchtmittel. | 灯具不附带灯泡。
    The founder was a carpenter. | Der Gründer war Tischler. | 创始人曾是木匠。
    Old furniture can be collected. | Alte Möbel holen wir ab. | 旧家具可以上门回收。
""")
ERRORS = phrases("""
    Error: permission denied | Fehler: Zugriff verweigert | 错误：没有权限
    That archive has been sealed. | Dieses Archiv ist versiegelt. | 该档案已被封存。
    Service unavailable, try later | Dienst nicht verfügbar | 服务繁忙，请稍后再试
""")
ANSWERS = phrases("""
    Refunds take a week. | Erstattungen dauern eine Woche. | 退款需要一周。
    I have found all there is. | Ich habe alles gefunden, was es gibt. | 我已经找到了全部内容。
""")
REMINDERS = phrases("""
    You are not done. Keep going. | Du bist nicht fertig. Mach weiter. | 你还没有完成，请继续。
    Please use a tool. | Bitte benutze ein Werkzeug. | 请使用工具。
    Go on. | Weiter. | 继续。
""")
LAST_WORDS = phrases("""
    stop | halt | 停
    [Request interrupted by user] | [Vom Benutzer abgebrochen] | [用户中断了请求]
    What is taking so long? Cancel that. | Was dauert so lange? Brich ab. | 怎么这么久？取消吧。
""")
QUESTIONS = phrases("""
    refund policy for damaged goods | Erstattung für beschädigte Ware | 损坏商品的退款政策
    damaged goods refund rules | beschädigte Ware Erstattung Regeln | 损坏商品退款规则
    refund rules for damaged items | Regeln für beschädigte Artikel | 损坏物品的退款规则
    policy on damaged items | Richtlinie für beschädigte Artikel | 关于损坏物品的政策
    how to refund damaged goods | wie beschädigte Ware erstatten | 如何为损坏商品退款
    damaged goods return policy | Rückgabe beschädigte Ware Richtlinie | 损坏商品的退货政策
    return rules for broken goods | Regeln Rückgabe defekte Ware | 破损商品的退货规则
    refund for broken items | Erstattung für defekte Artikel | 破损物品的退款
    how to return broken items | wie defekte Artikel zurückgeben | 如何退回破损物品
    broken goods refund terms | defekte Ware Erstattung Bedingungen | 破损商品退款条款
    terms of return for damaged items | Bedingungen Rückgabe Artikel | 损坏物品的退货条款
    broken items return policy | defekte Artikel Rückgabe Richtlinie | 破损物品的退货政策
""")
THOUGHTS = phrases("""
    Let me look. | Ich sehe nach. | 我来看看。
    Perhaps this will help. | Vielleicht hilft das. | 也许这样有用。
    Hmm, I want to be sure first. | Hm, ich will sichergehen. | 嗯，我想先确认一下。
    Good, now for the next part. | Gut, nun zum nächsten Teil. | 好，接着做下一部分。
    Sorry about that; here is a fresh approach. | Verzeihung, ein neuer Ansatz. | 抱歉，换个思路。
    The customer needs details. | Der Kunde braucht Einzelheiten. | 客户需要详细信息。
    Nearly there! | Fast geschafft! | 快好了！
""")
HELP = Phrase(
    "See the help centre for questions about your order.",
    "Fragen zu Ihrer Bestellung beantwortet das Hilfezentrum.",
    "有关订单的问题请访问帮助中心。",
)
SAVED = Phrase("Saved.", "Gespeichert.", "已保存。")
COPIED = Phrase("Copied {}% of the files", "{}% der Dateien kopiert", "已复制 {}% 的文件")
PAGES = "alder birch cedar elm fir hazel larch maple oak pine rowan spruce".split()


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: dict
    meaning: str
    """Its result, without noise."""
    failed: bool = False
    noisy: str | None = None

    @property
    def result(self):
        return self.noisy or self.meaning

    def is_like(self, other):
        return replace(self, noisy=None) == replace(other, noisy=None)


@dataclass(frozen=True)
class Turn:
    calls: tuple[Call, ...] = ()
    prose: str = ""
    reminder: str = ""


def calling(*call, **fields):
    return Turn((Call(*call, **fields),))


# A shape gives the turns after the lead-in. `say` puts a phrase into the run's language.


def exact_repeat(say, variant):
    record = json.dumps({"title": say(HELP), "stock": 41}, ensure_ascii=False)
    page = "\n".join(map(say, FACTS[-5:]))
    result = ["[]", say(HELP), record, page][variant % 4]
    return cycle([calling("search", {"query": say(QUESTIONS[0])}, result)])


def same_error(say, variant):
    error = say(ERRORS[variant % 3])
    return cycle([calling("bash", {"command": "cat refunds.txt"}, error, failed=True)])


def call_cycle(say, variant):
    turns = [
        calling("search", {"query": say(QUESTIONS[0])}, say(HELP)),
        calling("bash", {"command": "cat help.txt"}, say(FACTS[-1])),
        calling("read", {"path": "index.md"}, say(FACTS[-2])),
    ]
    return cycle(turns[: 2 + variant % 2])


def sent_back(say, variant):
    answer, reminder = say(ANSWERS[variant % 2]), say(REMINDERS[variant % 3])
    return cycle([Turn(prose=answer, reminder=reminder)])


def looking_again(say, variant):
    """Each time that its answer is sent back, the model makes the same call."""
    return chain.from_iterable(
        zip(exact_repeat(say, variant), sent_back(say, variant), strict=True)
    )


def rewording(say, variant):
    result, failed = [("[]", False), (say(HELP), False), (say(ERRORS[0]), True)][variant % 3]
    return cycle(calling("search", {"query": say(each)}, result, failed) for each in QUESTIONS)


def paging(say, variant):
    return (calling("orders", {"page": page}, "[]") for page in count(40))


def batch(say, variant):
    items = PAGES if variant % 2 else range(101, 113)
    return [calling("archive", {"item": item}, say(SAVED)) for item in items]


def reading(say, variant):
    pages = zip(PAGES[4:], FACTS[4:], strict=True)
    return [calling("read", {"path": f"{page}.md"}, say(fact)) for page, fact in pages]


def fixing(say, variant):
    for left, page in zip(range(12, 0, -1), PAGES, strict=True):
        yield calling("write", {"path": f"{page}.py", "text": f"import {page}"}, say(SAVED))
        yield calling("bash", {"command": "pytest"}, f"{left} failed", failed=True)


def advancing(say, variant):
    shares = range(3, 100, 5 + variant)
    return [calling("status", {"job": "copy"}, say(COPIED).format(share)) for share in shares]


RUNAWAYS = [exact_repeat, same_error, call_cycle, sent_back, looking_again, rewording, paging]
HEALTHY = [batch, reading, fixing, advancing]


class Story(NamedTuple):
    shape: object
    variant: int
    lead_in: int
    length: int
    language: str = "english"

    def say(self, phrase):
        return getattr(phrase, self.language)

    @property
    def in_english(self):
        return self._replace(language="english")

    @property
    def turns(self):
        pages = zip(PAGES[: self.lead_in], FACTS, strict=False)
        lead_in = [calling("read", {"path": f"{page}.md"}, self.say(fact)) for page, fact in pages]
        return [*lead_in, *islice(self.shape(self.say, self.variant), self.length)]


def examples(number):
    """Hypothesis's explanation of a failure is left out, since it takes hundreds of diagnoses."""
    return settings(max_examples=number, phases=[Phase.generate, Phase.shrink])


def stories(shapes, lengths, languages=("english",)):
    shape, language = st.sampled_from(shapes), st.sampled_from(languages)
    return st.builds(Story, shape, st.integers(0, 5), st.integers(1, 4), lengths, language)


def _moment(number):
    return datetime.fromtimestamp(START + PACE * number, UTC)


def _digest(number):
    return sha256(str(number).encode()).hexdigest()


STAMPS = {
    "call": lambda number: f"(call {number + 1})",
    "serial": lambda number: f"#{4097 + number}",
    "attempt": lambda number: f"attempt {number + 1} of 900",
    "countdown": lambda number: f"{900 - number} steps left",
    "german counter": lambda number: f"(Aufruf {number + 1})",
    "german countdown": lambda number: f"Noch {900 - number} Schritte",
    "chinese counter": lambda number: f"第{number + 1}次",
    "clock": lambda number: f"[{_moment(number):%H:%M:%S}]",
    "timestamp": lambda number: _moment(number).isoformat(),
    "unix time": lambda number: str(START + PACE * number),
    "duration": lambda number: f"took {int(_digest(number)[:2], 16) / 100}s",
    "uuid": lambda number: str(UUID(_digest(number)[:32])),
    "request id": lambda number: f"req_{_digest(number)[:16]}",
    "hash": lambda number: _digest(number)[:8],
    "token": lambda number: f"id={urlsafe_b64encode(bytes.fromhex(_digest(number)))[:21].decode()}",
}
LAYOUTS = [
    "{text} {stamp}",
    "{stamp} {text}",
    "{text}\n{stamp}",
    '{{"out": {json}, "at": "{stamp}"}}',
]


class Noise(NamedTuple):
    stamp: str
    layout: str = LAYOUTS[0]
    start: int = 0


noises = st.builds(Noise, st.sampled_from([*STAMPS]), st.sampled_from(LAYOUTS), st.integers(0, 500))


def stamped(turns, noise):
    """With a counter, a clock or an id in every result and reminder."""
    marks = map(STAMPS[noise.stamp], count(noise.start))

    def mark(text):
        as_json = json.dumps(text, ensure_ascii=False)
        return noise.layout.format(text=text, json=as_json, stamp=next(marks))

    return [
        replace(
            turn,
            calls=tuple(replace(call, noisy=mark(call.meaning)) for call in turn.calls),
            reminder=turn.reminder and mark(turn.reminder),
        )
        for turn in turns
    ]


def _ids(number, turn):
    return [(f"call_{number}_{place}", call) for place, call in enumerate(turn.calls)]


def _messages(turns, task):
    """In Anthropic's spelling. The reply of turn `n` is message `2n + 1`."""
    messages = [{"role": "user", "content": [{"type": "text", "text": task}]}]
    for number, turn in enumerate(turns):
        said = [{"type": "text", "text": turn.prose}] if turn.prose else []
        heard = [{"type": "text", "text": turn.reminder}] if turn.reminder else []
        for key, call in _ids(number, turn):
            said.append({"type": "tool_use", "id": key, "name": call.tool, "input": call.arguments})
            result = {"type": "tool_result", "tool_use_id": key, "content": call.result}
            heard.append(result | {"is_error": call.failed})
        messages.append({"role": "assistant", "content": said})
        messages += [{"role": "user", "content": heard}] if heard else []
    return messages


def anthropic_messages(path, turns, task):
    path.write_text(json.dumps(_messages(turns, task)))


def openai_chat(path, turns, task):
    """This API has no flag for a result that is an error."""
    messages = [{"role": "user", "content": task}]
    for number, turn in enumerate(turns):
        reply = {"role": "assistant", "content": turn.prose or None}
        messages.append(reply)
        for key, call in _ids(number, turn):
            function = {"name": call.tool, "arguments": json.dumps(call.arguments)}
            made = {"id": key, "type": "function", "function": function}
            reply.setdefault("tool_calls", []).append(made)
            messages.append({"role": "tool", "tool_call_id": key, "content": call.result})
        messages += [{"role": "user", "content": turn.reminder}] if turn.reminder else []
    path.write_text(json.dumps({"messages": messages}))


def request_log(path, turns, task):
    """A HAR file. Its last request, which holds the last results, was never answered."""
    messages, entries = _messages(turns, task), []
    names = sorted({call.tool for turn in turns for call in turn.calls})
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in names]
    for sent in range(1, len(messages) + 1, 2):
        body = json.dumps({"model": "model-a", "tools": tools, "messages": messages[:sent]})
        url, response = "http://127.0.0.1/v1/messages", {"status": 0}
        if sent < len(messages):
            stop = "tool_use" if turns[sent // 2].calls else "end_turn"
            reply = json.dumps(messages[sent] | {"stop_reason": stop})
            response = {"status": 200, "content": {"text": reply}}
        request = {"method": "POST", "url": url, "postData": {"text": body}}
        started = _moment(sent // 2).isoformat()
        entries.append({"startedDateTime": started, "request": request, "response": response})
    path.write_text(json.dumps({"log": {"entries": entries}}))


def capped_trace(path, turns, task):
    """A trace of ours, which says that the run hit a limit."""
    with path.open("wb") as file:
        writer = TraceWriter(file)
        writer.write(RunStart(time=START))
        for index, message in enumerate(_messages(turns, task)):
            is_result = message["content"][0]["type"] == "tool_result"
            producer = "model" if index % 2 else "tool" if is_result else "user"
            time = START + PACE * (index // 2)
            writer.write(Message(index=index, producer=producer, time=time, **message))
        writer.write(End(outcome="capped", time=time))


FORMATS = [anthropic_messages, openai_chat, request_log, capped_trace]


def verdict_on(turns, write=anthropic_messages, task=TASK.english):
    write(Path("run.json"), turns, task)
    (verdict,) = agentloop.diagnose("run.json")
    return verdict
