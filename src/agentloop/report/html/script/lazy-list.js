// A list of any length, of which only the part near the reader is drawn.

const BATCH = 16;

class LazyList {
  #container;
  #draw;
  #items = [];
  #drawn = []; // the elements of the items from #start on
  #start = 0;
  #earlier = make("button.further", { onclick: () => this.#drawEarlier() }, "Show earlier");
  #later = make("button.further", { onclick: () => this.#drawLater() }, "Show more");
  #watcher = new IntersectionObserver(
    (entries) => entries.forEach((entry) => entry.isIntersecting && entry.target.click()),
    { rootMargin: "600px" },
  );

  constructor(container, draw) {
    this.#container = container;
    this.#draw = draw;
  }

  show(items, around = 0) {
    this.#items = items;
    this.#start = Math.max(around - BATCH, 0);
    this.#drawn = items.slice(this.#start, around + BATCH).map(this.#draw);
    this.#container.replaceChildren(this.#earlier, ...this.#drawn, this.#later);
    this.#watchEnds();
  }

  /** Takes a changed list and keeps the reader's place. Only the items that differ are drawn anew. */
  update(items) {
    const elements = new Map(this.#drawn.map((each, at) => [this.#items[this.#start + at], each]));
    this.#items = items;
    this.#drawn = items
      .slice(this.#start, this.#start + Math.max(this.#drawn.length, BATCH))
      .map((item) => elements.get(item) ?? this.#draw(item));
    for (const old of elements.values()) if (!this.#drawn.includes(old)) old.remove();
    let next = this.#later;
    for (const element of this.#drawn.toReversed()) {
      if (!element.isConnected) next.before(element);
      next = element;
    }
    this.#watchEnds();
  }

  /** The element of an item, which is drawn first if need be. */
  elementOf(item) {
    const index = this.#items.indexOf(item);
    if (index === this.#start - 1) this.#drawEarlier();
    if (index === this.#start + this.#drawn.length) this.#drawLater();
    if (!this.#drawn[index - this.#start]) this.show(this.#items, index);
    return this.#drawn[index - this.#start];
  }

  redraw(item) {
    const old = this.elementOf(item);
    old.replaceWith((this.#drawn[this.#drawn.indexOf(old)] = this.#draw(item)));
  }

  #drawEarlier() {
    if (scrollY === 0) return this.show(this.#items); // the reader jumped to the top of the page
    const [first] = this.#drawn;
    const top = first.getBoundingClientRect().top;
    const added = this.#items.slice(Math.max(this.#start - BATCH, 0), this.#start).map(this.#draw);
    this.#start -= added.length;
    this.#drawn.unshift(...added);
    first.before(...added);
    this.#watchEnds();
    scrollBy(0, first.getBoundingClientRect().top - top);
  }

  #drawLater() {
    const end = this.#start + this.#drawn.length;
    const added = this.#items.slice(end, end + BATCH).map(this.#draw);
    this.#drawn.push(...added);
    this.#later.before(...added);
    this.#watchEnds();
  }

  // Watching afresh reports an end that is still in sight, so that a tall screen fills up.
  #watchEnds() {
    this.#earlier.hidden = this.#start === 0;
    this.#later.hidden = this.#start + this.#drawn.length >= this.#items.length;
    this.#watcher.takeRecords();
    this.#watcher.disconnect();
    for (const end of [this.#earlier, this.#later]) if (!end.hidden) this.#watcher.observe(end);
  }
}
