// The list of runs, with the menus that filter and sort it.

const FACETS = ["level", "problem", "cause", "tool", "model"];
const NAME_ORDER = new Intl.Collator("en", { numeric: true });

class RunList {
  /** The runs on show, in order. */
  listed = [];
  options = {};
  #runs = [...byId("verdicts").querySelectorAll(".run")].map(listedRun);
  #byId = new Map(this.#runs.map((run) => [run.id, run]));
  #sorted = [];
  #fields = [...byId("filters").querySelectorAll("[name]")];
  #menus = this.#fields.filter((field) => FACETS.includes(field.name));
  #list = new LazyList(byId("rows"), (run) => this.#drawRow(run));
  #search = null;

  constructor() {
    for (const menu of this.#menus) this.#fillMenu(menu);
    for (const field of this.#fields) {
      field[field.options ? "onchange" : "oninput"] = () => {
        this.show({ ...this.options, [field.name]: field.value });
        noteAddress(this.address);
      };
    }
  }

  /** Adds the values that the markup does not name, and hides a menu that could narrow nothing. */
  #fillMenu(menu) {
    const values = tally(this.#runs.flatMap((run) => run.facets[menu.name]));
    if (menu.options.length === 1) {
      menu.append(...values.map(([value]) => make("option", { value }, value)));
    }
    for (const option of menu.options) option.dataset.label = option.text;
    menu.hidden = values.every(([, runs]) => runs === this.#runs.length);
  }

  get address() {
    return addressOf("runs", this.options);
  }

  entryOf(id) {
    return this.#byId.get(id)?.entry;
  }

  get onlyRun() {
    return this.#runs.length === 1 ? this.#runs[0].id : null;
  }

  /** `options` are those of the address: a value for any facet, `text` and `sort`. */
  show(options) {
    this.options = options;
    for (const field of this.#fields) {
      const value = options[field.name] ?? "";
      if (field.value !== value) field.value = value;
      field.classList.toggle("chosen", Boolean(value));
    }
    this.#sorted = sorted([...this.#runs], options.sort);
    const text = options.text?.trim() ?? "";
    if (text !== (this.#search?.text ?? "")) {
      if (this.#search) this.#search.isCancelled = true;
      const update = () => this.#list.update(this.#narrow());
      this.#search = text ? new RunSearch(text, this.#sorted, update) : null;
    }
    this.#list.show(this.#narrow());
  }

  /** Works out and returns `listed`, and brings the counts up to date. */
  #narrow() {
    const { options } = this;
    const words = (this.#search?.text ?? "").normalize().toLowerCase().split(/\s+/);
    const isNamed = (run) => words.every((word) => run.text.includes(word));
    const found = this.#sorted.flatMap((run) => this.#search?.hits.get(run) ?? (isNamed(run) ? run : []));
    const passing = (facets) =>
      found.filter((run) =>
        facets.every((facet) => !options[facet] || run.facets[facet].includes(options[facet])),
      );
    // A menu counts what each of its choices would show, given all the other choices.
    for (const menu of this.#menus) {
      countChoices(menu, passing(FACETS.filter((facet) => facet !== menu.name)));
    }
    this.listed = passing(FACETS);
    this.#describe();
    return this.listed;
  }

  #describe() {
    const all = count(this.#runs.length, "run");
    const chosen = this.#menus.filter((menu) => menu.value);
    const labels = chosen.map((menu) => menu.selectedOptions[0].dataset.label).join(" · ");
    const isFiltered = this.#search || FACETS.some((facet) => this.options[facet]);
    const some = `${NUMBERS.format(this.listed.length)} of ${all}${labels && ": "}${labels}`;
    byId("listed").textContent = isFiltered ? some + (this.#search?.remark ?? "") : all;
    byId("show-all").hidden = !isFiltered;
  }

  focusFilter() {
    byId("runs").scrollIntoView();
    this.#fields[0].select();
  }

  #placeOf(id) {
    return this.listed.findIndex((run) => run.id === id);
  }

  /** Moves the focus by some rows, from the row that has it. */
  step(rows) {
    const from = this.#placeOf(document.activeElement.closest(".row")?.dataset.run);
    this.focusRow(this.listed[Math.min(Math.max(from + rows, 0), this.listed.length - 1)]?.id);
  }

  focusRow(id) {
    const run = this.listed[this.#placeOf(id)];
    if (!run) return;
    const row = this.#list.elementOf(run);
    row.querySelector(".name a").focus({ preventScroll: true });
    row.scrollIntoView({ block: "nearest" });
  }

  /** Where the run listed before or after this one opens. */
  addressBeside(id, direction) {
    const run = this.listed[this.#placeOf(id) + direction];
    return run && this.#addressOf(run);
  }

  #addressOf({ id, hit }) {
    return addressInRun(id, hit?.key, hit && this.#search.text);
  }

  #drawRow(run) {
    const row = make(`div.row.${run.entry.dataset.level}`, { "data-run": run.id });
    row.append(...run.entry.firstElementChild.cloneNode(true).childNodes);
    const name = row.querySelector(".name");
    name.append(make("a", { href: this.#addressOf(run) }, [...name.childNodes]));
    const measure = MEASURES[this.options.sort];
    const value = run.entry.dataset[this.options.sort];
    if (measure)
      row.querySelector(".turns").textContent =
        value === undefined ? "not recorded" : measure(value);
    if (run.hit) {
      const excerpt = make("code", {}, highlighted(run.hit.excerpt, patternFor(this.#search.text)));
      row.append(make("span.hit", {}, `${count(run.hit.messages, "message")}: `, excerpt));
    }
    return row;
  }
}

/** Labels each choice of a menu with how many of these runs it fits, and disables the empty ones. */
function countChoices(menu, runs) {
  const counts = new Map(tally(runs.flatMap((run) => run.facets[menu.name])));
  for (const option of [...menu.options].slice(1)) {
    const fitting = counts.get(option.value) ?? 0;
    option.text = `${option.dataset.label} (${NUMBERS.format(fitting)})`;
    option.disabled = !fitting && !option.selected;
  }
}

/** What a row shows in place of its turns, when the list is sorted by it. */
const MEASURES = {
  __proto__: null,
  tokens: (value) => count(+value, "token"),
  usd: (value) => `$${(+value).toFixed(value < 0.1 ? 4 : 2)}`,
  seconds: (value) => `${NUMBERS.format(Math.round(value))} s`,
  started: (value) => value.slice(0, 16).replace("T", " "),
};

function listedRun(entry) {
  const { level, cause, rule, problem, model, tools } = entry.dataset;
  const listOf = (value) => (value ? [value] : []);
  const [summary, verdict] = entry.children;
  return {
    entry,
    id: verdict.id,
    name: summary.children[1].textContent,
    text: [summary.textContent, verdict.firstElementChild.textContent, cause, rule, tools]
      .join(" ")
      .normalize()
      .toLowerCase(),
    facets: {
      level: [level],
      cause: listOf(cause),
      problem: listOf(problem),
      model: [model],
      tool: JSON.parse(tools ?? "[]"),
    },
  };
}

/** The runs come worst first. A run whose log does not hold the measure goes last. */
function sorted(runs, by) {
  if (by === "name") return runs.sort((one, other) => NAME_ORDER.compare(one.name, other.name));
  if (!by) return runs;
  const read = by === "started" ? Date.parse : Number;
  const measures = new Map(
    runs.map((run) => [run, by in run.entry.dataset ? read(run.entry.dataset[by]) : -1]),
  );
  return runs.sort((one, other) => measures.get(other) - measures.get(one));
}
