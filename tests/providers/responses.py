"""OpenAI's Responses API, with the responses, items and conversations that it stores."""

import base64
import json
import secrets
import time

from providers import checks
from providers.model import THOUGHT, RefusedError, View, fragments, is_sealed, seal

PARAMETERS = """model! access_programs background background_options context_management conversation
    client_metadata
    image include input instructions max_output_tokens max_tool_calls metadata moderation
    parallel_tool_calls previous_response_id prompt prompt_cache_key prompt_cache_options
    prompt_cache_retention reasoning safety_identifier service_tier storage_routing store stream
    stream_options temperature text tool_choice tools top_logprobs top_p truncation user"""
ITEMS = {
    "message": "role! content! id status phase",
    "function_call": "call_id! name! arguments! id status async caller namespace",
    "function_call_output": "call_id! output! id status caller name namespace",
    "custom_tool_call": "call_id! name! input! id status async caller namespace",
    "custom_tool_call_output": "call_id! output! id status caller",
    "reasoning": "summary! id status content encrypted_content",
    "item_reference": "id!",
    "additional_tools": "role! tools! id",
    "compaction": "encrypted_content! id",
}
ITEMS = {kind: f"{keys} internal_chat_message_metadata_passthrough" for kind, keys in ITEMS.items()}
PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs"}
INPUT_PARTS = {
    "input_text": "text! prompt_cache_breakpoint",
    "input_image": "detail file_id image_url",
    "input_file": "detail file_data file_id file_url filename",
}
OUTPUT_PARTS = {"output_text": "text! annotations logprobs", "refusal": "refusal!"}
FUNCTION = """type! name! parameters strict description async allowed_callers defer_loading
    output_schema"""
CHOICES = {"function": "name!", "custom": "name!", "allowed_tools": "mode! tools!"}
# A response repeats these settings of its request, or their defaults.
ECHOED = {
    **dict.fromkeys(
        """instructions max_output_tokens max_tool_calls previous_response_id prompt_cache_key
        safety_identifier user""".split()
    ),
    "background": False,
    "metadata": {},
    "parallel_tool_calls": True,
    "reasoning": {"effort": None, "summary": None},
    "service_tier": "default",
    "store": True,
    "temperature": 1.0,
    "text": {"format": {"type": "text"}, "verbosity": "medium"},
    "tool_choice": "auto",
    "top_logprobs": 0,
    "top_p": 1.0,
    "truncation": "disabled",
}


class Store:
    def __init__(self):
        self.items, self.histories, self.conversations, self.polls = {}, {}, {}, {}

    def open_conversation(self, body):
        name = f"conv_{secrets.token_hex(24)}"
        self.conversations[name] = self.read(body.get("items"), stored=True)
        details = {"created_at": int(time.time()), "metadata": body.get("metadata") or {}}
        return {"id": name, "object": "conversation", **details}

    def create(self, model, body, connection=None):
        """`connection` has the histories that a WebSocket holds, whether or not they are stored."""
        is_warm_up = connection is not None and body.get("generate") is False
        body = {key: body[key] for key in body if not (is_warm_up and key == "generate")}
        check(body, is_warm_up)
        stored = body.get("store") is not False
        held, new = self.held(body, connection or {}), self.read(body.get("input"), stored)
        history = held + new
        check_ids(history)
        check_reasoning(history)
        check_pairs(history)
        reply = None if is_warm_up else model.reply(view(body, history))
        output = output_of(reply, model.reasoning) if reply else []
        custom = [tool["name"] for tool in tools_in(body, history) if tool["type"] == "custom"]
        output = [as_custom(item) if item.get("name") in custom else item for item in output]
        response = response_of(body, output, *model.usage(history, reply))
        if connection is not None:
            connection[response["id"]] = history + output
        if stored:
            self.items.update({item["id"]: item for item in new + output if item.get("id")})
            self.histories[response["id"]] = history + output
            self.polls[response["id"]] = [response]
        if body.get("conversation"):
            held.extend(new + output)
        if body.get("background") and not body.get("stream"):
            self.polls[response["id"]].insert(0, unfinished(response, "in_progress"))
            return unfinished(response, "queued")
        return response

    def compact(self, model, body):
        checks.shaped(body, "model! input instructions previous_response_id")
        history = self.held(body, {}) + self.read(body.get("input"), stored=True)
        summary = {"type": "compaction", "id": f"cmp_{secrets.token_hex(25)}"}
        summary["encrypted_content"] = base64.urlsafe_b64encode(seal()).decode()
        output = [*(item for item in history if item.get("role") == "user"), summary]
        whole = response_of(body, output, *model.usage(history, summary))
        kept = {key: whole[key] for key in ("id", "created_at", "output", "usage")}
        return {"object": "response.compaction", **kept}

    def retrieve(self, name):
        """A background response is in progress when first fetched, and then complete."""
        if name not in self.polls:
            raise RefusedError(f"Response with id '{name}' not found.", status=404)
        states = self.polls[name]
        return states.pop(0) if len(states) > 1 else states[0]

    def held(self, body, connection):
        previous, conversation = body.get("previous_response_id"), conversation_of(body)
        if previous in connection:
            return connection[previous]
        if previous and previous not in self.histories:
            message = f"Previous response with id '{previous}' not found."
            raise RefusedError(message, "previous_response_id", "previous_response_not_found")
        if conversation and conversation not in self.conversations:
            raise RefusedError(f"Conversation with id '{conversation}' not found.")
        return self.histories[previous] if previous else self.conversations.get(conversation, [])

    def read(self, given, stored):
        """The items of a request, checked, with their types spelt out and references resolved."""
        if isinstance(given, str):
            given = [{"role": "user", "content": given}]
        items = []
        for item, where in checks.each(given, "input"):
            implied = "message" if "role" in checks.typed(item, dict, where) else "item_reference"
            item = {**item, "type": item.get("type") or implied}
            check_item(item, where)
            is_bare = item["type"] == "reasoning" and not item.get("encrypted_content")
            if item["type"] == "item_reference" or is_bare:
                item = self.find(item.get("id"), stored)
            items.append(item)
        return items

    def find(self, name, stored):
        if stored and name in self.items:
            return self.items[name]
        hint = "" if stored else " Items are not persisted when `store` is set to false."
        raise RefusedError(f"Item with id '{name}' not found.{hint}", "input")


def conversation_of(body):
    given = body.get("conversation")
    return given.get("id") if isinstance(given, dict) else given


def check(body, is_warm_up):
    checks.shaped(body, PARAMETERS)
    checks.only_with(body, "stream_options", "stream")
    if body.get("tool_choice") not in ("auto", "none"):
        checks.only_with(body, "tool_choice", "tools")
    if isinstance(body.get("tool_choice"), dict):
        checks.variant(body["tool_choice"], CHOICES, "tool_choice")
    if body.get("previous_response_id") and body.get("conversation"):
        raise RefusedError(
            "Mutually exclusive parameters: ''. Ensure you are only providing one of: "
            "'previous_response_id' or 'conversation'.",
            code="mutually_exclusive_parameters",
        )
    sources = ("input", "previous_response_id", "prompt", "conversation")
    if not is_warm_up and not any(map(body.get, sources)):
        message = (
            "One of 'input' or 'previous_response_id' or 'prompt' or 'conversation' is needed."
        )
        raise RefusedError(message, code="missing_required_parameter")
    if body.get("background") and body.get("store") is False:
        raise RefusedError("Background mode requires 'store' to be true.", "store")
    for tool, where in checks.each(body.get("tools"), "tools"):
        if checks.typed(tool, dict, where).get("type", "function") == "function":
            checks.shaped(tool, FUNCTION, where)


def check_item(item, where):
    kind, name = checks.variant(item, ITEMS, where), item.get("id")
    if name is not None and not name.startswith(prefix := PREFIXES.get(kind, "")):
        message = f"Invalid '{where}.id': '{name}'. Expected an ID that begins with '{prefix}'."
        raise RefusedError(message, f"{where}.id", "invalid_value")
    if "call_id" in item:
        checks.short(item["call_id"], 64, f"{where}.call_id")
    if kind == "message":
        checks.one_of(item["role"], ("assistant", "system", "developer", "user"), f"{where}.role")
        parts = OUTPUT_PARTS if item["role"] == "assistant" else INPUT_PARTS
        checks.check_content(item["content"], parts, f"{where}.content")
    elif kind == "function_call":
        checks.typed(item["arguments"], str, f"{where}.arguments")
    elif kind.endswith("_output"):
        checks.check_content(item["output"], INPUT_PARTS, f"{where}.output")
    elif kind == "reasoning":
        for part, here in checks.each(item["summary"], f"{where}.summary"):
            checks.variant(part, {"summary_text": "text!"}, here)
        content = item.get("encrypted_content")
        if content and not holds_seal(content, base64.urlsafe_b64decode, base64.urlsafe_b64encode):
            message = f"The encrypted content for item {name} could not be verified."
            raise RefusedError(message, code="invalid_encrypted_content")


def holds_seal(text, decode, encode):
    try:
        return is_sealed(decode(text)) and encode(decode(text)) == text.encode()
    except ValueError:
        return False


def check_ids(history):
    seen = set()
    for name in filter(None, (item.get("id") for item in history)):
        if name in seen:
            message = (
                f"Duplicate item found with id {name}. Remove duplicate items from your input."
            )
            raise RefusedError(message, "input")
        seen.add(name)


def stem(item):
    return (item.get("id") or "").partition("_")[2]


def is_assistants(item):
    return item.get("role") == "assistant" or item["type"].endswith(("reasoning", "_call"))


def check_reasoning(history):
    """A reasoning item shares a sealed stem with the next item, so any server can pair them."""
    edge = {"type": "message"}
    for before, item in zip([edge, *history], [*history, edge], strict=True):
        is_reasoned = before["type"] == "reasoning" and stem(before)
        if is_reasoned and not (is_assistants(item) and stem(item) in ("", stem(before))):
            raise RefusedError(
                f"Item '{before['id']}' of type 'reasoning' was provided without its required "
                "following item.",
                "input",
            )
        is_paired = holds_seal(stem(item), bytes.fromhex, lambda data: data.hex().encode())
        if is_paired and item["type"] != "reasoning" and not is_reasoned:
            raise RefusedError(
                f"Item '{item['id']}' of type '{item['type']}' was provided without its required "
                f"'reasoning' item: 'rs_{stem(item)}'.",
                "input",
            )


def check_pairs(history):
    waiting = []
    for item in history:
        if item["type"].endswith("_call"):
            waiting.append(item["call_id"])
        elif item["type"].endswith("_output"):
            if item["call_id"] not in waiting:
                message = "No tool call found for function call output with call_id {call_id}."
                raise RefusedError(message.format(**item), "input")
            waiting.remove(item["call_id"])
    if waiting:
        raise RefusedError(f"No tool output found for function call {waiting[0]}.", "input")


def count_turns(history):
    """The ids of one reply's calls start alike, which shows when outputs were put between them."""
    turns, replies, is_speaking = 0, set(), False
    for item in history:
        reply = item.get("call_id", "")[:-2] if is_assistants(item) else ""
        turns += is_assistants(item) and not is_speaking and reply not in replies
        is_speaking = is_assistants(item)
        if len(reply) == len("call_") + 22:
            replies.add(reply)
    return turns


def tools_in(body, history):
    listed = [tool for holder in (body, *history) for tool in holder.get("tools") or []]
    return [one for tool in listed for one in tool.get("tools", [tool])]


def as_custom(call):
    """The call of a tool that takes free text."""
    rest = {key: call[key] for key in call if key != "arguments"}
    return {**rest, "type": "custom_tool_call", "input": call["arguments"]}


def view(body, history):
    said = [checks.text_of(item["content"]) for item in history if item.get("role") == "user"]
    results = [checks.text_of(item["output"]) for item in history if "output" in item]
    tools = [tool.get("name", tool["type"]) for tool in tools_in(body, history)]
    return View(count_turns(history), said, results, tools, *checks.choice_of(body))


def output_of(reply, reasoning):
    items, start = [], f"call_{secrets.token_hex(11)}"
    if reply.text or not reply.calls:
        part = {"type": "output_text", "annotations": [], "logprobs": [], "text": reply.text}
        items.append({"type": "message", "role": "assistant", "content": [part]})
    for index, (name, arguments) in enumerate(reply.calls):
        call = {"call_id": f"{start}{index:02x}", "name": name, "arguments": arguments}
        items.append({"type": "function_call", **call})
    stems = [secrets.token_hex(25) for _ in items]
    items = [{**item, "status": "completed"} for item in items]
    if reasoning:
        stems[:1] = [seal(size=17).hex()] * 2
        summary = [{"type": "summary_text", "text": THOUGHT}]
        content = base64.urlsafe_b64encode(seal(b"\x80\0\0\0\0", 96)).decode()
        items.insert(0, {"type": "reasoning", "summary": summary, "encrypted_content": content})
    return [
        {"id": f"{PREFIXES[item['type']]}_{name}", **item}
        for item, name in zip(items, stems, strict=True)
    ]


def response_of(body, output, read, cached, written, thought):
    conversation, now = conversation_of(body), int(time.time())
    return {
        "id": f"resp_{secrets.token_hex(25)}",
        "object": "response",
        "created_at": now,
        "completed_at": now,
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "model": body["model"],
        "output": output,
        **{key: value if body.get(key) is None else body[key] for key, value in ECHOED.items()},
        **({"conversation": {"id": conversation}} if conversation else {}),
        "tools": [
            {"description": None, "strict": True, **tool} if tool["type"] == "function" else tool
            for tool in body.get("tools") or []
        ],
        "usage": {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": written + thought,
            "output_tokens_details": {"reasoning_tokens": thought},
            "total_tokens": read + written + thought,
        },
    }


def unfinished(response, status):
    return {**response, "status": status, "completed_at": None, "output": [], "usage": None}


def part_events(part, part_name, text_name, place, **extra):
    yield f"{part_name}.added", {**place, "part": {**part, "text": ""}}
    for piece in fragments(part["text"]):
        yield f"{text_name}.delta", {**place, "delta": piece, **extra}
    yield f"{text_name}.done", {**place, "text": part["text"], **extra}
    yield f"{part_name}.done", {**place, "part": part}


def item_events(item, index):
    place = {"item_id": item["id"], "output_index": index}
    if item["type"] == "reasoning":
        # The encrypted content is whole only when the item is done.
        opening = {"summary": [], "encrypted_content": item["encrypted_content"][:40]}
        names = "reasoning_summary_part", "reasoning_summary_text"
        inner = part_events(item["summary"][0], *names, {**place, "summary_index": 0})
    elif item["type"] == "message":
        opening = {"status": "in_progress", "content": []}
        names = "content_part", "output_text"
        inner = part_events(item["content"][0], *names, {**place, "content_index": 0}, logprobs=[])
    elif item["type"] == "custom_tool_call":
        opening = {"status": "in_progress", "input": ""}
        inner = [("custom_tool_call_input.delta", {**place, "delta": item["input"]})]
    else:
        opening = {"status": "in_progress", "arguments": ""}
        name, arguments = "function_call_arguments", item["arguments"]
        inner = [(f"{name}.delta", {**place, "delta": piece}) for piece in fragments(arguments)]
        inner.append((f"{name}.done", {**place, "arguments": arguments}))
    yield "output_item.added", {"output_index": index, "item": {**item, **opening}}
    yield from inner
    yield "output_item.done", {"output_index": index, "item": item}


def stream(response):
    begun = {"response": unfinished(response, "in_progress")}
    events = [("created", begun), ("in_progress", begun)]
    for index, item in enumerate(response["output"]):
        events += item_events(item, index)
    events.append(("completed", {"response": response}))
    for number, (name, fields) in enumerate(events):
        event = {"type": f"response.{name}", **fields, "sequence_number": number}
        yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"
