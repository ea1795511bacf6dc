// An open run: its verdict beside its messages, and a cursor that the address follows.

const LONGEST_OPENED_BY_LINK = 200_000;

const isWide = () => getComputedStyle(byId("run-verdict")).position === "sticky";
const itemOf = (stop) => stop.passage ?? stop;
const cardOf = (stop) => stop.first ?? stop;

class RunView {
  run = null;
  cursor = null;
  #map;
  #width = innerWidth;
  #wanted; // the id of the run that is being unpacked
  #list = new LazyList(byId("passages"), (item) => drawItem(item, this));

  constructor() {
    byId("find").oninput = afterPause(150, () => this.search());
    addEventListener(
      "scroll",
      afterPause(120, () => this.#followScroll()),
    );
    new ResizeObserver(keepClearOfBars).observe(byId("controls"));
    // Capturing, since the element that was clicked may be drawn anew before the click bubbles.
    byId("passages").addEventListener("click", (event) => this.#selectClicked(event), true);
    addEventListener("resize", () => this.#keepPlace());
  }

  /** The address of the message at the cursor. */
  get address() {
    const { id, searchedFor } = this.run;
    return addressInRun(id, this.cursor && cardOf(this.cursor).key, searchedFor);
  }

  #selectClicked({ target }) {
    const key = target.closest("[data-key]")?.dataset.key;
    const stop = this.run?.stops.find((each) => each.key === key);
    if (stop) this.#setCursor(stop);
  }

  /** Turning a phone wraps every line anew, which would carry the reader far from their message. */
  #keepPlace() {
    const hasRewrapped = innerWidth !== this.#width;
    this.#width = innerWidth;
    if (!(hasRewrapped && this.run && this.cursor)) return;
    keepClearOfBars();
    this.goTo(this.cursor, "start");
  }

  /** `entry` is the run's element among the page's plain verdicts. */
  async open(entry, { run: id, key, options }) {
    this.#wanted = id;
    const isNew = this.run?.id !== id;
    if (isNew) {
      this.run = null;
      showVerdict(entry);
      this.#list.show([]);
      scrollTo(0, 0);
      const text = await unpackedText(id);
      if (this.#wanted !== id) return;
      this.#start(new Run(id, text === null ? [NO_ROOM] : passagesIn(text), verdictIn(entry)));
    }
    if (isNew || options.find) byId("find").value = options.find ?? "";
    this.search();
    const card = key && this.run.card(key);
    if (key && !card) toast("This page does not hold that message");
    if (this.run.matches.includes(card)) this.#goToMatch(card);
    else if (card) this.openAt(card);
    else if (!isWide()) this.goToVerdict();
    else if (isNew) this.goTo(this.run.onset ?? this.run.cards.find(hasStuckSubagent), "start");
  }

  close() {
    this.run = this.#wanted = null;
    keepClearOfBars();
    this.#list.show([]);
  }

  #start(run) {
    this.run = run;
    this.cursor = null;
    this.#map = new RunMap(byId("map"), run, (card) => this.goTo(card, "start"));
    byId("to-onset").hidden = !run.onset;
    byId("fold-all").hidden = !run.folds.length;
  }

  /** Goes to a card that was asked for by name, and shows it whole. */
  openAt(card) {
    if (!card) return;
    for (const part of card.parts) part.isOpen ||= part.text?.length <= LONGEST_OPENED_BY_LINK;
    if (!this.run.reveal(card)) this.#list.redraw(card.passage);
    else this.#redraw(card);
    this.goTo(card, "start");
  }

  /** Moves the cursor. The page scrolls if `block` is "start", or if the stop is out of the way. */
  goTo(stop, block) {
    if (!stop) return;
    if (this.run.reveal(stop)) this.#redraw(stop);
    const element = this.#elementOf(stop);
    const { top } = element.getBoundingClientRect();
    if (block === "start" || top < coveredHeight() || top > 0.75 * innerHeight)
      element.scrollIntoView();
    if (document.activeElement !== byId("find") && document.activeElement !== byId("map")) {
      element.focus({ preventScroll: true });
    }
    this.#setCursor(stop);
  }

  step(direction) {
    this.goTo(neighbour(this.run.stops, this.cursor, direction));
  }

  stepTurn(direction) {
    const opensTurn = (stop) =>
      !stop.passage || (isTurn(stop.passage) && stop.passage.cards[0] === stop);
    this.goTo(neighbour(this.run.stops.filter(opensTurn), this.cursor, direction));
  }

  stepLandmark(direction) {
    const next = neighbour(this.run.landmarks, this.cursor, direction);
    next ? this.goTo(next, "start") : toast("No further finding or breakpoint");
  }

  stepMatch(direction) {
    const { matches } = this.run;
    const card = neighbour(matches, this.cursor, direction) ?? matches.at(direction > 0 ? 0 : -1);
    if (card) this.#goToMatch(card);
  }

  #goToMatch(card) {
    this.goTo(card, "start");
    byId("passages").querySelector(".current mark")?.scrollIntoView({ block: "nearest" });
  }

  /** From the verdict on a phone, this is a step in the history, so that Back returns there. */
  goToOnset() {
    if (this.cursor || isWide() || !this.run.onset) this.openAt(this.run.onset);
    else location.hash = addressInRun(this.run.id, "onset");
  }

  goToLeadUp() {
    const isLeadUp = (finding) => finding.rule === "lead-up";
    const card = this.run.cards.find((each) => each.findings?.some(isLeadUp));
    card ? this.openAt(card) : toast("No unresolved failure comes before the loop");
  }

  /** `12` is a message, `t12` a turn and `c12` a call. */
  goToNumbered(text) {
    const [, kind, number] = text.trim().match(/^([tc]?)(\d+)$/i) ?? [];
    const { run } = this;
    const finders = {
      t: () => run.turnCard(+number),
      c: () => run.callCard(+number),
      "": () => run.card(`m${+number}`),
    };
    const card = finders[kind?.toLowerCase()]?.();
    card ? this.openAt(card) : toast(`This run has no ${text}`);
  }

  goToVerdict() {
    if (!isWide()) {
      this.#list.show(this.run.items);
      scrollTo(0, 0);
      this.#setCursor(null);
    }
    byId("run-verdict").focus({ preventScroll: true });
  }

  toggleBreakpoint() {
    const [call] = this.cursor ? callsIn(cardOf(this.cursor).passage) : [];
    if (!call) return toast("There is no call here to break on");
    const wasSet = this.run.breakpoints.delete(call.label);
    if (!wasSet) this.run.breakpoints.add(call.label);
    toast(`${wasSet ? "No longer breaking" : "c stops"} on ${call.label}`);
  }

  togglePart(part, card) {
    this.#setOpen([part], !part.isOpen, card);
  }

  /** Opens or closes what the cursor is on. */
  toggleHere() {
    const { cursor } = this;
    if (cursor?.parts)
      this.#setOpen(cursor.parts, !cursor.parts.some((part) => part.isOpen), cursor);
    else if (cursor) this.toggleFold(cursor);
  }

  #setOpen(parts, isOpen, card) {
    for (const part of parts) part.isOpen = isOpen;
    this.#list.redraw(card.passage);
    if (!isOpen) return this.goTo(card);
    this.#elementOf(card).focus({ preventScroll: true });
    this.#setCursor(card);
  }

  toggleFold(fold = this.cursor && cardOf(this.cursor).passage.fold) {
    if (!fold) return;
    this.#rearrange(() => (fold.isOpen = !fold.isOpen), fold);
    this.goTo(fold);
  }

  toggleAllFolds() {
    const { folds } = this.run;
    const isOpen = !folds.every((fold) => fold.isOpen);
    this.#rearrange(() => folds.forEach((fold) => (fold.isOpen = isOpen)));
  }

  toggleOnlyMatches() {
    if (!this.run.matches.length) return byId("find").select();
    this.#rearrange(() => (this.run.onlyMatches = !this.run.onlyMatches));
  }

  /** Takes up what is in the search field. */
  search() {
    const text = byId("find").value;
    if (this.run && text !== this.run.searchedFor) this.#rearrange(() => this.run.search(text));
  }

  copyHere() {
    if (!this.cursor) return;
    const card = cardOf(this.cursor);
    const text = card.parts.map((part) => part.text ?? "").join("\n\n");
    copy(text, "message" in card ? `message ${card.message}` : "this text");
  }

  /** Changes what is on show, and keeps a stop, or the nearest that is left, where it was. */
  #rearrange(change, stop = this.cursor) {
    const top = stop && this.#elementsOf(stop)[0]?.getBoundingClientRect().top;
    const hadFocus = byId("passages").contains(document.activeElement);
    change();
    this.run.arrange();
    const { stops } = this.run;
    const kept = stop && (stops.findLast((each) => each.place <= stop.place) ?? stops[0]);
    this.#redraw(kept);
    if (kept && kept === stop && top >= 0)
      scrollBy(0, this.#elementOf(kept).getBoundingClientRect().top - top);
    else if (kept) this.#elementOf(kept).scrollIntoView();
    if (kept && hadFocus) this.#elementOf(kept).focus({ preventScroll: true });
    this.#setCursor(kept);
  }

  #redraw(around) {
    const { items, folds, matches, pattern, onlyMatches } = this.run;
    this.#list.show(items, around ? items.indexOf(itemOf(around)) : 0);
    this.#map.showMatches();
    byId("fold-all").textContent = folds.every((fold) => fold.isOpen) ? "Hide repeats" : "Show repeats";
    byId("found").hidden = !pattern;
    byId("only-matches").setAttribute("aria-pressed", onlyMatches);
    for (const button of byId("found").querySelectorAll("button"))
      button.disabled = !matches.length;
    keepClearOfBars();
  }

  #elementsOf(stop) {
    return byId("passages").querySelectorAll(`[data-key="${stop.key}"]`);
  }

  #elementOf(stop) {
    const element = this.#list.elementOf(itemOf(stop));
    return element.querySelector(`[data-key="${stop.key}"]`) ?? element;
  }

  #setCursor(stop) {
    const { run } = this;
    this.cursor = stop;
    for (const old of byId("passages").querySelectorAll(".current"))
      old.classList.remove("current");
    for (const element of stop ? this.#elementsOf(stop) : []) element.classList.add("current");
    const card = stop && cardOf(stop);
    const match = run.matches.indexOf(card) + 1;
    byId("found-count").textContent =
      `${match ? `${match} of ` : ""}${count(run.matches.length, "message")}`;
    this.#map.showCursor(card?.passage);
    noteAddress(this.address);
  }

  /** Once the cursor has been scrolled out of sight, it moves to what is being read. */
  #followScroll() {
    if (!this.run) return;
    const isInSight = (element) => {
      const { top, bottom } = element.getBoundingClientRect();
      return bottom > coveredHeight() && top < innerHeight;
    };
    if (this.cursor && [...this.#elementsOf(this.cursor)].some(isInSight)) return;
    const inSight = [...byId("passages").querySelectorAll("[data-key]")].filter(isInSight);
    const startsInSight = (element) => element.getBoundingClientRect().top >= coveredHeight();
    const isAtVerdict =
      !isWide() && byId("run-verdict").getBoundingClientRect().bottom > coveredHeight();
    const key = !isAtVerdict && (inSight.find(startsInSight) ?? inSight.at(-1))?.dataset.key;
    this.#setCursor(this.run.stops.find((stop) => stop.key === key));
  }
}

/** How much of the top of the screen the sticky bars take. */
const coveredHeight = () => byId("bar").offsetHeight + byId("controls").offsetHeight;

/** Has the browser scroll things to just below the bars, and not under them. */
function keepClearOfBars() {
  document.documentElement.style.scrollPaddingTop = `${coveredHeight()}px`;
}

const NO_ROOM = {
  cards: [
    {
      who: "gap",
      parts: [
        {
          kind: "text",
          text: "The page had no room for this run's messages. The verdict says how to get them.",
        },
      ],
    },
  ],
};
