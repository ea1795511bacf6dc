"""The footer that shows the main keys. Textual's own `Footer` would double the time to mount."""

from textual import events
from textual.binding import Binding
from textual.content import Content
from textual.reactive import reactive
from textual.style import Style
from textual.widget import Widget


class KeyBar(Widget):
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
