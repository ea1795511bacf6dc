// The map of a run: a lane for each tool and a column for each turn, so that a loop is a pattern.

const MOST_LANES = 5;
const MOST_COLUMNS = 240;
const FEWEST_COLUMNS = 40;
const LANE = 14;

class RunMap {
  #element;
  #run;
  #perColumn;
  #columns;
  #cursor;
  #matches;

  /** `choose` is called with the card that was clicked. */
  constructor(element, run, choose) {
    this.#element = element;
    this.#run = run;
    const marks = run.passages.flatMap((passage) =>
      lanesOf(passage).map((lane) => ({ lane, passage })),
    );
    const turns = Math.max(run.turns, (marks.at(-1)?.passage.column ?? 0) + 1);
    this.#perColumn = Math.ceil(turns / MOST_COLUMNS);
    this.#columns = Math.max(Math.ceil(turns / this.#perColumn), FEWEST_COLUMNS);

    const lanes = groupIntoLanes(marks);
    const height = lanes.size * LANE;
    const onset = run.onset && this.#columnOf(run.onset.passage);
    const stallWidth = Math.ceil(turns / this.#perColumn) - onset;
    this.#cursor = make("rect.cursor", { width: 1, height, visibility: "hidden" });
    this.#matches = make("path.matches");
    const svg = make(
      "svg",
      { viewBox: `0 0 ${this.#columns} ${height}`, preserveAspectRatio: "none" },
      run.onset && make("rect.stall", { x: onset, width: Math.max(stallWidth, 1), height }),
      this.#matches,
      [...lanes.values()].flatMap((passages, place) => this.#drawLane(passages, place * LANE)),
      this.#cursor,
    );
    const labels = [...lanes.keys()].map((name) => make("span", { title: name }, name));
    element.replaceChildren(make("div.lanes", {}, labels), svg);
    element.hidden = !marks.length;
    element.style.setProperty("--lanes", lanes.size);
    element.setAttribute("aria-valuemax", turns - 1);

    const passageAt = (event) => {
      const { left, width } = svg.getBoundingClientRect();
      const turn = Math.floor(((event.clientX - left) / width) * this.#columns) * this.#perColumn;
      return (marks.find(({ passage }) => passage.column >= turn) ?? marks.at(-1)).passage;
    };
    svg.onclick = (event) => choose(passageAt(event).cards[0]);
    svg.onpointermove = (event) => {
      const passage = passageAt(event);
      element.title = `Turn ${passage.column}: ${previewsOf(passage).join("\n")}`;
    };
  }

  showCursor(passage) {
    this.#cursor.setAttribute("visibility", passage ? "visible" : "hidden");
    if (!passage) return;
    const turn = Math.min(passage.column, this.#element.getAttribute("aria-valuemax"));
    this.#cursor.setAttribute("x", this.#columnOf({ column: turn }));
    this.#element.setAttribute("aria-valuenow", turn);
    this.#element.setAttribute("aria-valuetext", `turn ${turn}`);
  }

  showMatches() {
    const columns = new Set(this.#run.matches.map((card) => this.#columnOf(card.passage)));
    const bars = [...columns].map((column) => `M${column} 0h1v${MOST_LANES * LANE}h-1z`);
    this.#matches.setAttribute("d", bars.join(""));
  }

  #columnOf(passage) {
    return Math.floor(passage.column / this.#perColumn);
  }

  /** As in the list: tall for something new, short for nothing new, and a tick below for a failure. */
  #drawLane(passages, top) {
    const columns = new Map();
    for (const passage of passages) {
      const column = this.#columnOf(passage);
      if (!columns.has(column)) columns.set(column, []);
      columns.get(column).push(passage);
    }
    const paths = { new: "", stale: "", failed: "", guard: "" };
    for (const [column, group] of columns) {
      const mostly = (test) => 2 * group.filter(test).length >= group.length;
      const bar = (from, height) => `M${column + 0.1} ${top + from}h.8v${height}h-.8z`;
      if (group.some((passage) => passage.cards[0].who === "guard")) paths.guard += bar(1, 12);
      else if (mostly((passage) => !isTurn(passage) && passage.failed)) paths.failed += bar(1, 12);
      else {
        if (mostly((passage) => passage.repeats)) paths.stale += bar(5, 5);
        else paths.new += bar(1, 9);
        if (mostly((passage) => passage.failed)) paths.failed += bar(11, 2);
      }
    }
    return Object.entries(paths).map(([kind, d]) => make(`path.${kind}`, { d }));
  }
}

function lanesOf(passage) {
  const others = passage.cards
    .map((card) => card.who)
    .filter((who) => who === "provider" || who === "guard");
  if (!isTurn(passage)) return others;
  const tools = callsIn(passage).map((call) => call.label ?? "no name");
  return [...new Set([...(tools.length ? tools : ["no call"]), ...others])];
}

/** The passages of each lane by its name. Where there are too many, the rarest share the last. */
function groupIntoLanes(marks) {
  const names = tally(marks.map((mark) => mark.lane)).map(([name]) => name);
  const shared = `${names.length - MOST_LANES + 1} others`;
  const kept = names.length > MOST_LANES ? [...names.slice(0, MOST_LANES - 1), shared] : names;
  const lanes = new Map(kept.map((name) => [name, []]));
  for (const { lane, passage } of marks) (lanes.get(lane) ?? lanes.get(shared)).push(passage);
  return lanes;
}
