"""Answering a replayed program's requests to the endpoints that a trace does not record."""

from collections.abc import Sequence

from agentloop.apis.base import Api, Response
from agentloop.replay.tape import Tape
from agentloop.trace.fields import text_at
from agentloop.trace.jsontext import dumps


class OtherEndpoints:
    def __init__(self, tapes: list[Tape], apis: Sequence[Api]) -> None:
        self.refused: dict[str, None] = {}
        """The method and path of each request that got a 404."""
        self._apis = apis
        openings = ((tape.api, tape.run.settings_at(tape.current.place)) for tape in tapes)
        names = [api.continued_from(settings) for api, settings in openings]
        self._histories = iter(dict.fromkeys(filter(None, names)))
        """The names of the histories that the server had stored before their runs began."""
        replies = (each.reply for tape in tapes for each in tape.left if each.reply)
        self._replies = {text_at(reply.reply, "id"): reply for reply in replies}

    def answer(self, error_api: Api, method: str, path: str) -> Response | None:
        """Return a stand-in for what the server would have stored, or else a 404."""
        for api in self._apis:
            if opened := api.stand_in(method, path, self._histories):
                return Response(200, {"content-type": "application/json"}, dumps(opened))
            name = api.fetches(path) if method == "GET" else None
            if name in self._replies:
                return api.write_reply(self._replies[name], {})
        self.refused[f"{method} {path}"] = None
        reason = f"agentloop: {path} was not recorded, and a replay is offline."
        return error_api.write_reply(error_api.error(404, "not_found_error", reason), {})
