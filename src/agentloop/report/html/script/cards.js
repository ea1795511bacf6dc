// Drawing a run's items: a turn with each result under its call, or the heading of a fold.

const MOST_PREVIEWS = 6;

/** `view` has the `run`, and is told to `togglePart` and `toggleFold`. */
function drawItem(item, view) {
  return item.cards ? drawPassage(item, view) : drawFold(item, view);
}

function drawPassage(passage, view) {
  const answers = new Map(callsIn(passage).map((call) => [call.call, []]));
  const isAnswer = (part) => part.kind !== "call" && "call" in part;
  for (const card of passage.cards) {
    for (const part of card.parts.filter(isAnswer)) answers.get(part.call).push({ card, part });
  }
  const drawOwnPart = (part, card) =>
    part.kind === "call"
      ? drawCall(part, card, answers.get(part.call), view)
      : drawPart(part, card, view);

  const cards = passage.cards.map((card) => {
    const parts = card.parts.filter((part) => !isAnswer(part));
    if (card.parts.length && !parts.length) return null;
    return make(
      `div.card.${card.who}.${card === view.run.onset ? "onset" : ""}`,
      { "data-key": card.key, tabindex: -1 },
      drawCardHeading(card, view.run),
      parts.length ? parts.map((part) => drawOwnPart(part, card)) : make("p.quiet", {}, "(empty)"),
      card.subagents?.map(drawSubagent),
    );
  });
  return make(`div.passage.${passage.fold ? "folded" : ""}`, {}, cards);
}

function drawCardHeading(card, run) {
  const { passage } = card;
  const opensTurn = isTurn(passage) && card === passage.cards[0];
  return make(
    "div.heading",
    {},
    make("b.who", {}, run.speakerOf(card)),
    drawLink(card, run),
    opensTurn && make("span", {}, `turn ${passage.turn}`),
    opensTurn && passage.repeats && make("span.badge.repeat", {}, "nothing new"),
    drawBadges(card, run),
    drawDetails(card.details),
  );
}

function drawBadges(card, run) {
  const titles = new Set(card.findings?.map((finding) => finding.title));
  const badges = [...titles].map((title) => make("span.badge", {}, title));
  return card === run.onset ? [make("span.badge.onset", {}, "loop starts here"), ...badges] : badges;
}

/** The message's number as a link to it, and a button that copies that link. */
function drawLink(card, run) {
  if (card.who === "gap") return [];
  const name = "message" in card ? `message ${card.message}` : "event";
  const href = addressInRun(run.id, card.key);
  const button = { onclick: () => copyLink(href), "aria-label": `Copy link to ${name}` };
  return [make("a.number", { href }, name), make("button.copy-link", button, "Copy link")];
}

function drawSubagent({ id, name, runaway }) {
  return make(
    `p.subagent.${runaway ? "runaway" : ""}`,
    {},
    "↳ Started ",
    id ? make("a", { href: addressInRun(id) }, name) : name,
    runaway && ", which got stuck",
  );
}

const drawDetails = (details) => details && make("span.details", {}, details.join(" · "));

function drawBody(part, card, view) {
  return drawText(part, view.run.pattern, () => view.togglePart(part, card));
}

const drawLabel = (part, view) =>
  make("b.label", {}, highlighted(part.label ?? "", view.run.pattern));

function drawPart(part, card, view) {
  const isEmptyResult = !part.text && part.kind === "result";
  return make(
    `div.part.${part.kind}`,
    {},
    part.label && make("div.heading", {}, drawLabel(part, view)),
    isEmptyResult ? make("p.quiet", {}, "(empty)") : drawBody(part, card, view),
  );
}

/** `answers` is empty for a call with no result, and for one that is no call of this turn's. */
function drawCall(call, card, answers, view) {
  const isNumbered = "call" in call;
  const earlier = addressInRun(view.run.id, `m${call.same_as}`);
  const heading = make(
    "div.heading",
    {},
    drawLabel(call, view),
    isNumbered && make("span", {}, `call ${call.call}`),
    "same_as" in call && make("a", { href: earlier }, `same call as in message ${call.same_as}`),
    drawDetails(call.details),
  );
  const isUnanswered = isNumbered && !answers.length;
  return make(
    "div.exchange",
    {},
    make("div.part.call", {}, heading, drawBody(call, card, view)),
    answers?.map((answer) => drawAnswer(answer, card, view)),
    isUnanswered && make("p.part.quiet", {}, "The log holds no result for this call."),
  );
}

function drawAnswer({ card, part }, reply, view) {
  const element = drawPart(part, card, view);
  if (card !== reply) {
    Object.assign(element, { tabIndex: -1 }).dataset.key = card.key;
    element.firstChild.append(...drawLink(card, view.run), ...drawBadges(card, view.run));
  }
  return element;
}

function drawFold(fold, view) {
  const turns = fold.passages.filter(isTurn);
  const title = turns.length
    ? `turns ${turns[0].turn} to ${turns.at(-1).turn} brought nothing new`
    : "more requests failed in the same way";
  const kinds = tally(fold.passages.flatMap(previewsOf));
  const previews = kinds
    .slice(0, MOST_PREVIEWS)
    .map(([text, times]) =>
      make("code", {}, kinds.length > 1 ? `${NUMBERS.format(times)}× ${text}` : text),
    );
  const action = make("span.action", {}, fold.isOpen ? "Hide them" : "Show them");
  const rest = kinds.length - MOST_PREVIEWS;
  return make(
    "button.fold",
    {
      "data-key": fold.key,
      "aria-expanded": String(fold.isOpen),
      onclick: () => view.toggleFold(fold),
    },
    make("span", {}, make("b", {}, `×${NUMBERS.format(fold.passages.length)}`), ` ${title}`, action),
    !fold.isOpen && previews,
    !fold.isOpen && rest > 0 && make("small", {}, `and ${count(rest, "other call")}`),
  );
}

/** `search(q: refund policy) → []` for each call, or the opening words of a passage with none. */
function previewsOf(passage) {
  const short = (text = "", width = 70) => {
    const line = text.slice(0, 4 * width).replace(/\s+/g, " ");
    return line.length > width ? `${line.slice(0, width)}…` : line;
  };
  const parts = partsOf(passage);
  const calls = callsIn(passage);
  if (!calls.length) return [short([parts[0]?.label, parts[0]?.text].filter(Boolean).join(": "), 140)];
  return calls.map((call) => {
    const answer = parts.find((part) => part !== call && part.call === call.call);
    const result = answer ? short(answer.gist ?? answer.text) || "(empty)" : "no result";
    return `${call.label ?? ""}(${short(call.text)}) → ${result}`;
  });
}
