// Every key, which are the inspector's as far as a page allows. The help is made from these, and a
// button with a `data-action` does what the key of that name does.

/** Each binding is its keys, its name, what the help says, and what it does. */
function bindingsFor({ list, view, leaveRun, openBeside }) {
  const inRun = [
    ["j", "down", "Next message", () => view.step(1)],
    ["k", "up", "Previous message", () => view.step(-1)],
    ["l ArrowRight", "next-turn", "Next turn", () => view.stepTurn(1)],
    ["h ArrowLeft", "previous-turn", "Previous turn", () => view.stepTurn(-1)],
    ["g Home", "top", "To the start", () => view.goTo(view.run.stops[0])],
    ["G End", "bottom", "To the end", () => view.goTo(view.run.stops.at(-1))],
    [":", "go-to", "Go to message 12, turn t12 or call c12", () => askWhereToGo(view)],
    ["o", "onset", "To where the loop began", () => view.goToOnset()],
    ["O", "lead-up", "To the failure that came before the loop", () => view.goToLeadUp()],
    ["c", "next-finding", "On to the next finding or breakpoint", () => view.stepLandmark(1)],
    ["C", "previous-finding", "Back to the one before", () => view.stepLandmark(-1)],
    ["b", "breakpoint", "Break on this tool, or stop doing so", () => view.toggleBreakpoint()],
    ["/", "search", "Search this run", () => byId("find").select()],
    ["n", "next-match", "Next match", () => view.stepMatch(1)],
    ["N", "previous-match", "Previous match", () => view.stepMatch(-1)],
    ["f", "only-matches", "Show only the turns that match", () => view.toggleOnlyMatches()],
    ["Enter", "open", "Show this message whole, or less of it", () => view.toggleHere()],
    ["z", "fold", "Open or close these repeats", () => view.toggleFold()],
    ["Z", "fold-all", "Open or close all repeats", () => view.toggleAllFolds()],
    ["v", "verdict", "To the verdict", () => view.goToVerdict()],
    ["y", "copy", "Copy this message", () => view.copyHere()],
    ["Y", "copy-link", "Copy a link to it", () => copyLink(view.address)],
    ["]", "next-run", "Next run", () => openBeside(1)],
    ["[", "previous-run", "Previous run", () => openBeside(-1)],
    ["Escape q", "back", "Leave the search, or the run", leaveRun],
  ];
  const inList = [
    ["j", "down", "Next run", () => list.step(1)],
    ["k", "up", "Previous run", () => list.step(-1)],
    ["g", "top", "To the first", () => list.step(-Infinity)],
    ["G", "bottom", "To the last", () => list.step(Infinity)],
    ["l Enter", "open", "Open this run", () => document.activeElement.closest(".row a")?.click()],
    ["/ f", "filter", "Search names, verdicts and messages", () => list.focusFilter()],
    [
      "Escape",
      "show-all",
      "Show all runs again",
      () => byId("show-all").hidden || byId("show-all").click(),
    ],
  ];
  const anywhere = [
    ["t", "theme", "Light or dark", switchTheme],
    ["?", "help", "These keys", () => byId("help").showModal()],
  ];
  return { inRun, inList, anywhere };
}

function listenForKeys(page) {
  const { inRun, inList, anywhere } = bindingsFor(page);
  const active = () => [...(byId("run").hidden ? inList : page.view.run ? inRun : []), ...anywhere];
  drawHelp({ "In a run": inRun, "In the list of runs": inList, Anywhere: anywhere });

  addEventListener("keydown", (event) => {
    const { key, target } = event;
    const isShortcut =
      (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
    // A dialog that has just closed may hold the focus for a moment longer.
    if (isShortcut || event.isComposing || target.closest("dialog[open], select")) return;
    if (target.matches("main input")) return keyInField(event, page);
    if (key === "Enter" && target.closest("a, button, summary")) return;
    const binding = active().find(([keys]) => keys.split(" ").includes(key));
    if (!binding) return;
    event.preventDefault();
    binding[3]();
  });
  addEventListener("click", ({ target }) => {
    const action = target.closest("[data-action]")?.dataset.action;
    if (action === "close" || target.matches("dialog")) target.closest("dialog").close();
    else active().find(([, name]) => name === action)?.[3]();
  });
}

function keyInField(event, { list, view }) {
  const { key, target } = event;
  const isInRun = target === byId("find");
  if (key === "Enter" && isInRun) {
    target.blur();
    view.search();
    view.stepMatch(event.shiftKey ? -1 : 1);
  } else if (key === "Enter" || (key === "ArrowDown" && !isInRun)) {
    list.step(1);
  } else if (key === "Escape") {
    target.blur();
  } else return;
  event.preventDefault();
}

function askWhereToGo(view) {
  const dialog = byId("go-to");
  const field = dialog.querySelector("input");
  field.value = "";
  field.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    event.stopPropagation();
    dialog.close();
    view.goToNumbered(field.value);
  };
  dialog.showModal();
}

function drawHelp(sections) {
  const names = { ArrowRight: "→", ArrowLeft: "←", Escape: "Esc" };
  const drawBinding = ([keys, , help]) => [
    make(
      "dt",
      {},
      keys.split(" ").map((key) => make("kbd", {}, names[key] ?? key)),
    ),
    make("dd", {}, help),
  ];
  for (const [title, bindings] of Object.entries(sections)) {
    byId("key-list").append(
      make("div", {}, make("h3", {}, title), make("dl", {}, bindings.flatMap(drawBinding))),
    );
  }
}
