// Searching the messages of every run, which have to be unpacked for it.

const RUNS_AT_ONCE = 32;
const MILLISECONDS_AN_UPDATE = 200;

class RunSearch {
  /** By run, a copy of it with its first match as `hit`. It grows as the search goes on. */
  hits = new Map();
  /** How many runs have messages that the page had no room for. */
  incomplete = 0;
  progress = 0;
  isCancelled = false;

  /** `onUpdate` is called now and then, and once more at the end. */
  constructor(text, runs, onUpdate) {
    this.text = text;
    this.#searchAll(runs, onUpdate);
  }

  async #searchAll(runs, onUpdate) {
    const pattern = patternFor(this.text);
    // Most runs can be ruled out before their JSON is parsed.
    const inJson = patternFor(this.text, (text) => JSON.stringify(text).slice(1, -1));
    const searchOne = async (run) => {
      const text = await unpackedText(run.id);
      if (text === null || text.includes('{"cards":[{"who":"gap"')) this.incomplete++;
      const hit = text && holds(text, inJson) && hitIn(passagesIn(text), pattern);
      if (hit) this.hits.set(run, { ...run, hit });
    };
    let updated = performance.now();
    for (let done = 0; done < runs.length && !this.isCancelled; done += RUNS_AT_ONCE) {
      await Promise.all(runs.slice(done, done + RUNS_AT_ONCE).map(searchOne));
      this.progress = Math.min((done + RUNS_AT_ONCE) / runs.length, 1);
      if (this.progress < 1 && performance.now() - updated < MILLISECONDS_AN_UPDATE) continue;
      if (!this.isCancelled) onUpdate();
      await new Promise((resolve) => setTimeout(resolve)); // lets the page draw, and take keys
      updated = performance.now();
    }
  }

  /** What the list says of how far it has got. */
  get remark() {
    if (this.progress < 1) return `. Searching their messages: ${Math.floor(100 * this.progress)}%`;
    return this.incomplete ? `. ${count(this.incomplete, "run")} could not be searched in full` : "";
  }
}

/** The first card that holds the pattern, the line that does, and how many cards do. */
function hitIn(passages, pattern) {
  const cards = passages
    .flatMap((passage) => passage.cards)
    .filter((card) => cardHolds(card, pattern));
  if (!cards.length) return null;
  const text = cards[0].parts
    .flatMap((part) => [part.text, part.label])
    .find((each) => holds(each, pattern));
  const [match] = firstMatches(text, pattern, 1);
  // A slice would keep the whole message in memory, and a joined copy does not.
  const excerpt = [...text.slice(...lineAround(text, match, 24))].join("");
  return { key: keyOf(cards[0]), messages: cards.length, excerpt };
}
