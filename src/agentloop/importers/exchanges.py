"""Converts the HTTP exchanges of a HAR file or a cassette into runs."""

import re
import zlib
from codecs import utf_8_decode
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import SplitResult

from agentloop.apis.base import Api, Response
from agentloop.apis.converse import CONVERSE
from agentloop.apis.providers import host_of
from agentloop.apis.registry import APIS, api_for_request
from agentloop.errors import AgentloopError
from agentloop.importers.files.compression import GZIP_MAGIC
from agentloop.importers.files.records import Record
from agentloop.importers.files.turn_heuristics import holds_requests
from agentloop.importers.reader.format import Format
from agentloop.importers.renumbering import RunNumbering
from agentloop.stitch.messages import UNLOGGED
from agentloop.stitch.runs import Envelope, Stitcher
from agentloop.trace.blocks import as_blocks, is_call, prose_in
from agentloop.trace.events import Event, Failure, Message, RunStart
from agentloop.trace.fields import text_at
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.reader import MAX_LINE_BYTES, Problem, Report
from agentloop.trace.text import count, one_line

_RERECORD_ADVICE = "record it again, with whole bodies"


class LoggedExchange(NamedTuple):
    """A logged HTTP request and its response."""

    method: str
    url: SplitResult
    body: bytes
    response: Response | Failure | None
    """None for a reply that the log left out, or holds in a form that cannot be read."""
    time: float | None = None
    seconds: float | None = None
    headers: Mapping[str, str] = {}
    """The request's headers."""


def http_format(
    name: str,
    title: str,
    detect: Callable[[Any], bool],
    entries_in: Callable[[Any], list[Any]],
    exchange_of: Callable[[Any], LoggedExchange],
) -> Format:
    """Define a format whose documents each list HTTP exchanges. A file may hold several."""

    def read(records: Iterable[Record], report: Report) -> Iterator[Event]:
        numbering = RunNumbering()
        for record in records:
            if detect(record.value):
                exchanges = _parse(entries_in(record.value), exchange_of, report)
                yield from numbering.next_log(_stitch(exchanges, name, report))
            else:
                report(record.skipped())

    return Format(name, title, detect, read)


def _parse(
    entries: list[Any], exchange_of: Callable[[Any], LoggedExchange], report: Report
) -> list[LoggedExchange]:
    """Return the entries as exchanges in order of their start, and report the malformed ones."""
    exchanges = []
    for number, entry in enumerate(entries, 1):
        try:
            exchanges.append(exchange_of(entry))
        except (LookupError, TypeError, ValueError, AttributeError, zlib.error) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else error
            text = f"exchange {number} is damaged, and left out ({reason}): {_RERECORD_ADVICE}"
            api = api_for_request("POST", text_at(entry, "request.url", "request.uri"))
            report(Problem(None, text, unread=api is not None))
    if all(exchange.time is not None for exchange in exchanges):
        exchanges.sort(key=lambda exchange: exchange.time or 0)  # some are listed as they end
    return exchanges


def _stitch(exchanges: list[LoggedExchange], origin: str, report: Report) -> Iterator[Event]:
    """Yield the events of the runs in some exchanges, and report the requests that are left out."""
    stitcher, original_apis = Stitcher(RunStart(origin=origin)), _OriginalApis()
    others: Counter[tuple[str, bool]] = Counter()
    unlogged = 0
    for exchange in _with_deferred_replies(exchanges):
        url = exchange.url
        target = f"{url.path}?{url.query}"
        api = api_for_request(exchange.method, target)
        if api is None or (body := stitcher.decode(api, target, exchange.body)) is None:
            label = one_line(f"{exchange.method} {url.hostname or ''}{url.path}", 120)
            # Many web sites have a path that ends in `/messages`.
            is_clearly_llm = holds_requests({"url": url.path}) or b'"model"' in exchange.body
            others[label, api is not None and is_clearly_llm] += 1
            continue
        original_api = original_apis.for_request(body, api)
        envelope = Envelope(host_of(url.geturl()), exchange.headers)
        placement = stitcher.begin(original_api, body, exchange.time, envelope)
        if api is not original_api and not api.is_read_only:
            placement.request.api = api.name
        response = exchange.response or Failure(error=UNLOGGED)
        answer = api.read_reply(response) if isinstance(response, Response) else response
        stitcher.finish(placement, answer, exchange.seconds)
        if isinstance(answer, Message):
            original_apis.remember(answer, original_api)
        yield from (*placement.news, placement.request)
        if exchange.response:
            yield answer
        else:
            unlogged += 1
    if unlogged:
        what = f"the log holds no readable body for {count(unlogged, 'response')}"
        report(Problem(None, f"{what}; replies are shown as later requests sent them back"))
    for (target, is_for_a_model), times in others.items():
        what = f"{count(times, 'request')} left out: {target}"
        text = f"{what} (not a readable request for a model's reply)"
        text += f": {_RERECORD_ADVICE}" if is_for_a_model else ""
        report(Problem(None, text, unread=is_for_a_model))
    yield from stitcher.ends()


def _with_deferred_replies(exchanges: Iterable[LoggedExchange]) -> list[LoggedExchange]:
    """Give each request whose reply was polled for later the last response fetched for it."""
    kept: list[LoggedExchange] = []
    deferred: dict[str | None, int] = {}
    for exchange in exchanges:
        names = (api.fetches(exchange.url.path) for api in APIS if exchange.method.upper() == "GET")
        if name := next((name for name in names if name in deferred), None):
            if isinstance(fetched := exchange.response, Response) and fetched.status == 200:
                kept[deferred[name]] = kept[deferred[name]]._replace(response=fetched)
            continue
        api, response = api_for_request(exchange.method, exchange.url.path), exchange.response
        if api and isinstance(response, Response) and (name := api.deferred_as(response)):
            deferred[name] = len(kept)
        kept.append(exchange)
    return kept


class _OriginalApis:
    """Maps each reply to the API on which its conversation began. That API identifies the run.

    Without this, a request that takes a history to another provider would open a second run, and
    the calls in that history would be counted in both.
    """

    def __init__(self) -> None:
        self._by_reply: dict[int, list[Api]] = defaultdict(list)

    def for_request(self, request: Json, asked: Api) -> Api:
        replies = (each for each in reversed(request["messages"]) if each["role"] == "assistant")
        latest = next(replies, None)
        known = self._by_reply[_reply_hash(latest.get("content"))] if latest else []
        return known[-1] if known and asked not in known else asked

    def remember(self, reply: Message, original_api: Api) -> None:
        if original_api not in (known := self._by_reply[_reply_hash(reply.content)]):
            known.append(original_api)


def _reply_hash(content: Any) -> int:
    """Hash a reply's calls or text, without the ids and thinking that differ between APIs."""
    blocks = as_blocks(content)
    calls = [[call.get("name"), call.get("input")] for call in filter(is_call, blocks)]
    return hash(dumps(calls or "".join(prose_in(blocks).split()), sort_keys=True))


def stored_response(status: Any, headers: dict[str, str], body: bytes) -> Response | None:
    """Build a `Response`, or None for a 200 whose body is undecodable, such as Brotli or zstd."""
    if not (code := re.fullmatch(r"(\d{3})(\.0| .*)?", str(status))):  # Go's is "200 OK"
        raise ValueError(f"its status is {one_line(repr(status), 20)}")
    response = Response(int(code[1]), headers, body)
    if CONVERSE.is_stream(body):
        return response
    try:
        utf_8_decode(body, "surrogatepass")  # a stream may end within a character
    except UnicodeDecodeError:
        return None if response.status == 200 else response
    return response


def stored_body(body: str | bytes | None) -> bytes:
    """Return the bytes of a body that was logged as text or as bytes, decompressing gzip."""
    if not isinstance(body, bytes):
        return (body or "").encode(errors="surrogatepass")
    if body.startswith(GZIP_MAGIC):
        body = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(body, MAX_LINE_BYTES)
        if len(body) == MAX_LINE_BYTES:
            limit = f"the limit of {MAX_LINE_BYTES >> 20} MB"
            raise AgentloopError(f"a body unpacks to over {limit}: remove that exchange")
    return body
