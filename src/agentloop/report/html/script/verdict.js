// Verdicts are written once, as plain markup by `verdict.html`. This reads and copies them.

/** What `Run` needs to know of a run's verdict. */
const verdictIn = ({ dataset }) => ({ turns: +dataset.turns, ...JSON.parse(dataset.marks) });

/** Fills in the bar and the verdict's pane of the open run. */
function showVerdict(entry) {
  const name = entry.querySelector(".name").cloneNode(true);
  const mark = entry.querySelector(".mark").cloneNode(true);
  byId("run-name").replaceChildren(mark, name);
  byId("run-name").className = entry.dataset.level;
  byId("run-name").title = name.textContent;
  byId("run-name").focus({ preventScroll: true });
  document.title = `${[...name.querySelectorAll("b")].map((part) => part.textContent).join("")} · agentloop`;

  const verdict = entry.querySelector(".verdict").cloneNode(true);
  const title = verdict.querySelector("h3");
  title.replaceWith(make("h2", { id: "verdict-title" }, title.textContent));
  verdict.removeAttribute("id");
  activateLinks(verdict);
  for (const command of verdict.querySelectorAll(".command")) {
    const code = command.textContent;
    const onclick = () => copy(code, "the command");
    command.append(make("button", { onclick, "aria-label": `Copy ${code}` }, "Copy"));
  }
  const [errors, notes] = drawNotices(entry.dataset.source);
  byId("run-verdict").replaceChildren(...[errors, verdict, notes].filter(Boolean));
  byId("run-verdict").scrollTop = 0;
}

/** What the overview says was not read of a log. Each such notice opens with the log's name. */
function drawNotices(source) {
  const titles = {
    unreadable: "This log could not be read in full",
    "reading-notes": "Notes from reading this log",
  };
  return Object.entries(titles).map(([kind, title]) => {
    const items = [...byId("overview").querySelectorAll(`.${kind} li`)]
      .filter((item) => item.textContent.startsWith(`${source}:`))
      .map((item) => item.cloneNode(true));
    const parts = [make("summary", {}, title), make("ul", {}, items)];
    return items.length ? make(`details.notice.${kind}`, {}, parts) : null;
  });
}
