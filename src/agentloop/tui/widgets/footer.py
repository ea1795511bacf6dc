"""The bottom line of the screen: the main keys, or a prompt in their place."""

from collections.abc import Callable
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.reactive import reactive
from textual.screen import Screen
from textual.style import Style
from textual.widget import Widget
from textual.widgets import Input, Label


class KeyBar(Widget):
    """Shows the main keys. Textual's own `Footer` would double the time to mount."""

    escape_label = reactive("")
    """The label for the Escape key. If it is empty, the key is not shown."""

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.refresh())

    def render(self) -> Content:
        bindings = (active.binding for active in self.screen.active_bindings.values())
        shown = {binding.action: binding for binding in bindings if binding.show}
        if self.escape_label:
            shown["back"] = Binding("escape", "back", self.escape_label)
        return Content("").join(
            Content.assemble(
                (f" {self.app.get_key_display(binding)} ", "bold $primary"),
                f"{binding.description} ",
            ).stylize(Style.from_meta({"key": binding.key}))
            for binding in shown.values()
        )

    def on_click(self, event: events.Click) -> None:
        if key := event.style.meta.get("key"):
            self.app.simulate_key(key)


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
