"""The input prompt on the bottom line of the screen."""

from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Input, Label


async def ask(screen: Screen[None], question: str, hint: str, then: Callable[[str], None]) -> None:
    """Show a prompt, and call `then` with the answer unless the user cancels."""
    prompt = Prompt(question, hint, then, screen.focused)
    await screen.mount(prompt)
    screen.set_focus(prompt.query_one(Input))


class Prompt(Widget):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "close", show=False)]

    def __init__(
        self, question: str, hint: str, then: Callable[[str], None], came_from: Widget | None
    ) -> None:
        super().__init__()
        self._question, self._hint, self._then, self._came_from = question, hint, then, came_from

    def compose(self) -> ComposeResult:
        yield from (Label(self._question), Input(placeholder=self._hint, compact=True))

    def check_consume_key(self, key: str, character: str | None) -> bool:
        """Keep every key from the screen's bindings. `Input` alone would let `/` through."""
        return key != "ctrl+c"

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.action_close()
        self._then(event.value)

    def on_descendant_blur(self) -> None:
        if self.app.app_focus:  # and not because the user looked at another window
            self.remove()

    def action_close(self) -> None:
        self.screen.set_focus(self._came_from)
