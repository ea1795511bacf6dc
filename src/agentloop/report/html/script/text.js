// Searching text, and showing a long text by the parts that matter until it is opened.

const HEAD = { lines: 8, characters: 600 };
const TAIL = { lines: 4, characters: 300 };
const SHORTEST_CUT = 160;
const MOST_EXCERPTS = 4;
const MOST_HIGHLIGHTS = 500;
const ERROR_LINE = /(Error|Exception|error|fatal|panic):|\b(ERROR|FAILED|FAIL|FATAL)\b|^E {3}/gm;

/** Finds plain text in any case. `encode` says how the searched text spells a string, if it does. */
function patternFor(text, encode = (spelling) => spelling) {
  const escaped = (spelling) => encode(spelling).replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const letters = [...text.normalize()].map((letter) => spellingsOf(letter).map(escaped));
  const source = letters.map((ways) => (ways[1] ? `(?:${ways.join("|")})` : ways[0])).join("");
  return text ? new RegExp(source, "gi") : null;
}

/** A log may hold `é` as it is, as `e` with an accent after it, or as the escape `\u00e9`. */
function spellingsOf(letter) {
  if (letter < "\x80") return [letter];
  const asEscapes = (text) =>
    text.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt().toString(16).padStart(4, "0")}`);
  const cases = [letter.toLowerCase(), letter.toUpperCase()];
  return [...new Set([letter, letter.normalize("NFD"), ...cases.map(asEscapes)])];
}

const holds = (text, pattern) => (text ?? "").search(pattern) >= 0;

function firstMatches(text, pattern, most) {
  const matches = [];
  for (const match of pattern ? text.matchAll(pattern) : []) {
    if (matches.push(match) === most) break;
  }
  return matches;
}

/** Text nodes, and a `mark` for each match. */
function highlighted(text, pattern) {
  const nodes = [];
  let done = 0;
  for (const match of firstMatches(text, pattern, MOST_HIGHLIGHTS)) {
    nodes.push(text.slice(done, match.index), make("mark", {}, match[0]));
    done = match.index + match[0].length;
  }
  return [...nodes, text.slice(done)];
}

/** The start and end of a match's line, or of its surroundings in a long line. */
function lineAround(text, match, before = 100, after = 200) {
  const end = match.index + match[0].length;
  const leading = text
    .slice(Math.max(match.index - before, 0), match.index)
    .split("\n")
    .at(-1);
  const [trailing] = text.slice(end, end + after).split("\n");
  return [match.index - leading.length, end + trailing.length];
}

/** The ranges to show of a part that is not open: its ends, its errors and what was searched for. */
function excerptsOf({ kind, text }, pattern) {
  // A cut falls between words, if there is a space near it.
  const opening = text.slice(0, HEAD.characters).replace(/(?<=\s)\S{1,30}$/, "");
  const closing = text.slice(-TAIL.characters).replace(/^\S{1,30}\s/, "");
  const head = opening.split("\n").slice(0, HEAD.lines).join("\n");
  const tail = closing.split("\n").slice(-TAIL.lines).join("\n");
  const errors = kind === "result" || kind === "error" ? ERROR_LINE : null;
  const wanted = [pattern, errors]
    .flatMap((each) => firstMatches(text, each, MOST_EXCERPTS))
    .map((match) => lineAround(text, match));
  if (kind !== "data" || text.length < SHORTEST_CUT)
    wanted.push([0, head.length], [text.length - tail.length, text.length]);

  const ranges = [];
  for (const [start, end] of wanted.sort((one, other) => one[0] - other[0])) {
    const last = ranges.at(-1);
    if (last && start - last[1] < SHORTEST_CUT) last[1] = Math.max(last[1], end);
    else ranges.push([start, end]);
  }
  return ranges;
}

/** A part's text, with buttons that call `toggle` to show all of it, or less. */
function drawText(part, pattern, toggle) {
  const { text = "" } = part;
  const excerpt = (start, end) => make("pre", {}, highlighted(text.slice(start, end), pattern));
  const button = (label) => make("button.cut", { onclick: toggle }, label);
  const ranges = excerptsOf({ ...part, text }, pattern);
  if (!text) return [];
  if (ranges[0]?.[0] === 0 && ranges[0][1] === text.length) return [excerpt()];
  if (part.isOpen) return [excerpt(), button("Show less")];

  const nodes = [];
  let done = 0;
  for (const [start, end] of [...ranges, [text.length, text.length]]) {
    if (start > done)
      nodes.push(
        button(`Show ${count(start - done, ranges.length ? "more character" : "character")}`),
      );
    if (end > start) nodes.push(excerpt(start, end));
    done = end;
  }
  return nodes;
}
