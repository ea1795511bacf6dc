"""Scripts the demo's shop tasks, where the model retries until a result is useful or changes."""

from agentloop.agent.scripted import arithmetic, reviews
from agentloop.agent.scripted.script import Reply, Script, ScriptedCall
from agentloop.agent.scripted.server import say
from agentloop.trace.blocks import as_blocks, prose_in, results_in
from agentloop.trace.events import Message
from agentloop.trace.jsontext import Json

RETURN = "Can I still return order A-1042?"
REFUND = "Order A-1042 arrived broken. Please refund it."
TRACK = "Where is order A-1042?"
SAVE = "Save a receipt for order A-1042."


def _call(text: str, name: str, **arguments: str) -> Reply:
    return Reply(text, [ScriptedCall(name, arguments)])


_LOOK_UP = _call("I'll look the order up first.", "get_order", order_id="A-1042")
_TRIES = {
    RETURN: [_call("Let me find the policy.", "search_help", query="return policy")],
    REFUND: [_call("Refunding it.", "refund", order_id="A-1042", reason="broken")],
    TRACK: [_call("I'll ask the carrier.", "track", parcel="PX-2210")],
    SAVE: [
        _call("", "save_receipt", path=f"{folder}/{name}")
        for folder in ("receipts", "out", "tmp", ".")
        for name in ("A-1042.txt", "receipt.txt", "order.md")
    ],
}


def reply(request: Json) -> Message:
    """Return the scripted reply to a review or a shop task. Treat any other task as arithmetic."""
    if reviews.is_review(request):
        return reviews.reply(request)
    task, *later = (as_blocks(message["content"]) for message in request["messages"])
    if (tries := _TRIES.get(prose_in(task))) is None:
        return arithmetic.reply(request)
    answers = [result for content in later for result in results_in(content)][1:]
    is_useful = answers and not answers[-1].is_error and answers[-1].text.strip("[] ")
    if is_useful or (answers and answers[-1].text != answers[0].text):
        return say(f"I will stop here. The tool said: {answers[-1].text}")
    return Script([_LOOK_UP, *tries])(request)
