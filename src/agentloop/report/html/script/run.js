// One run, unpacked: its cards, its folds, and which of them are on show. Nothing here draws.
//
// Passages, cards and parts are those of `packing.py`. An *item* is a passage or the
// heading of a fold, and a *stop* is where the cursor can be: a card or the heading of a fold.

const FEWEST_FOLDED = 3;

const keyOf = (card) => ("message" in card ? `m${card.message}` : `e${card.event ?? "gap"}`);
const partsOf = (passage) => passage.cards.flatMap((card) => card.parts);
const callsIn = (passage) => passage.cards[0].parts.filter((part) => part.kind === "call");
const isTurn = (passage) => "turn" in passage;
const hasStuckSubagent = (card) => card.subagents?.some((each) => each.runaway);
const cardHolds = (card, pattern) =>
  card.parts.some((part) => holds(part.label, pattern) || holds(part.text, pattern));

class Run {
  searchedFor = null;
  pattern = null;
  matches = [];
  onlyMatches = false;
  breakpoints = new Set();

  /** `verdict` has the `turns`, and the marks that `page.py` lists. */
  constructor(id, passages, verdict) {
    this.id = id;
    this.passages = passages;
    this.turns = verdict.turns;
    this.cards = passages.flatMap((passage) => passage.cards);
    let turn = -1;
    for (const passage of passages) {
      turn = passage.turn ?? turn;
      passage.column = passage.turn ?? turn + 1; // on the map, between turns is at the next
      for (const card of passage.cards) Object.assign(card, { passage, key: keyOf(card) });
    }
    this.cards.forEach((card, place) => (card.place = place));
    this.onset = verdict.onset && this.#onsetCard(verdict.onset);
    this.speakers = verdict.speakers ?? {};
    for (const kind of ["findings", "subagents"]) {
      for (const mark of verdict[kind] ?? []) {
        const card = this.card(`m${mark.message}`);
        if (card) (card[kind] ??= []).push(mark);
      }
    }
    this.folds = this.#findFolds();
    this.arrange();
  }

  card(key) {
    return key === "onset" ? this.onset : this.cards.find((card) => card.key === key);
  }

  /** Who wrote a card: the agent by its name if it has one, or else `model`, `user` and so on. */
  speakerOf(card) {
    return card.agent ?? this.speakers[card.who] ?? card.who;
  }

  turnCard(number) {
    return this.passages.find((passage) => passage.turn === number)?.cards[0];
  }

  callCard(number) {
    return this.cards.find((card) => card.parts.some((part) => part.call === number));
  }

  /** An outage is numbered by the last good message, and begins at the failure after it. */
  #onsetCard({ message, turn }) {
    const card = this.card(`m${message}`);
    if (card?.who === "model" && card.passage.turn === turn) return card;
    const isFailure = (each) => each.who === "provider" && each.passage.column === turn;
    return this.cards.slice(card?.place).find(isFailure) ?? card;
  }

  #findFolds() {
    const staysInView = (card) => card === this.onset || card.who === "guard" || hasStuckSubagent(card);
    const rows = [[]];
    for (const passage of this.passages) {
      if (passage.repeats && !passage.cards.some(staysInView)) rows.at(-1).push(passage);
      else if (rows.at(-1).length) rows.push([]);
    }
    return rows
      .filter((passages) => passages.length >= FEWEST_FOLDED)
      .map((passages) => {
        const [first] = passages[0].cards;
        const fold = { passages, first, isOpen: false, key: `fold-${first.key}` };
        for (const passage of passages) passage.fold = fold;
        return Object.assign(fold, { place: first.place - 0.5 });
      });
  }

  /** Works out `items` and `stops` anew, after a fold or the search has changed. */
  arrange() {
    this.items = this.onlyMatches
      ? [...new Set(this.matches.map((card) => card.passage))]
      : this.passages.flatMap((passage) => {
          const { fold } = passage;
          const heading = fold?.passages[0] === passage ? [fold] : [];
          return fold && !fold.isOpen ? heading : [...heading, passage];
        });
    this.stops = this.items.flatMap((item) => item.cards ?? item);
  }

  /** Opens the fold, or drops the filter, that hides a stop. False if nothing hid it. */
  reveal(stop) {
    if (this.stops.includes(stop)) return false;
    this.onlyMatches = false;
    if (stop.passage?.fold) stop.passage.fold.isOpen = true;
    this.arrange();
    return true;
  }

  search(text) {
    this.searchedFor = text;
    this.pattern = patternFor(text);
    this.matches = text ? this.cards.filter((card) => cardHolds(card, this.pattern)) : [];
    this.onlyMatches &&= this.matches.length > 0;
    this.arrange();
  }

  /** Where `c` stops: the onset, findings, the guard's moves, stuck sub-agents and breakpoints. */
  get landmarks() {
    const breaks = (part) => part.kind === "call" && this.breakpoints.has(part.label);
    return this.cards.filter(
      (card) =>
        card === this.onset ||
        card.findings ||
        card.who === "guard" ||
        hasStuckSubagent(card) ||
        card.parts.some(breaks),
    );
  }
}

/** Of `stops`, the first after `from` if `direction` is 1, or the last before it if -1. */
function neighbour(stops, from, direction) {
  const place = from?.place ?? -1;
  return direction > 0
    ? stops.find((stop) => stop.place > place)
    : stops.findLast((stop) => stop.place < place);
}
