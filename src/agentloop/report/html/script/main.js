// Starting up, and showing the overview or a run as the address says.

class Page {
  list = new RunList();
  view = new RunView();
  #title = document.title;
  #openRun = null;
  #overviewScroll = 0;
  #overviewFocus = null;

  constructor() {
    for (const part of byId("overview").children) if (part.id !== "runs") activateLinks(part);
    for (const control of document.querySelectorAll(".scripted-only")) control.hidden = false;
    this.list.show({});
    listenForKeys(this);
    byId("overview").addEventListener("focusin", ({ target }) => (this.#overviewFocus = target));
    addEventListener("hashchange", ({ newURL }) => {
      noteAddress(newURL); // the event comes late, so a scroll may have noted the old place again
      this.#follow(readAddress());
    });
    // A link to where the address already points fires no event, and should still go there.
    addEventListener("click", ({ target }) => {
      if (target.closest("a")?.href === location.href) this.#follow(readAddress());
    });
    const address = readAddress();
    // A page of one run opens inside it, unless the overview says something that the run does not.
    const saysMore = byId("overview").querySelector(".unreadable, .skipped, .gone, .trend");
    this.#follow(!address.path && !saysMore ? { ...address, run: this.list.onlyRun } : address);
  }

  leaveRun = () => {
    if (!byId("find").value) return byId("back").click();
    byId("find").value = "";
    this.view.search();
  };

  openBeside = (direction) => {
    const address = this.list.addressBeside(this.#openRun, direction);
    if (address) location.hash = address;
    else toast(`This is the ${direction > 0 ? "last" : "first"} run in the list`);
  };

  #follow(address) {
    const entry = this.list.entryOf(address.run);
    if (address.run && !entry) toast("This report does not hold that run");
    if (entry) this.#showRun(entry, address);
    else this.#showOverview(address);
  }

  #showRun(entry, address) {
    if (!this.#openRun) this.#overviewScroll = scrollY;
    this.#openRun = address.run;
    byId("overview").hidden = true;
    byId("run").hidden = false;
    // The list that the run was opened from is kept in the history, and so outlasts a reload.
    const list = history.state?.list ?? this.list.options;
    if (addressOf("runs", list) !== this.list.address) this.list.show(list);
    noteAddress(location.href, { list });
    byId("back").href = this.list.address;
    this.view.open(entry, address).catch((error) => {
      byId("passages").replaceChildren(
        make("p.notice.unreadable", {}, `These messages could not be drawn: ${error}`),
      );
    });
  }

  #showOverview({ path, options }) {
    const left = this.#openRun;
    const isSameList = addressOf("runs", options) === this.list.address;
    this.#openRun = null;
    byId("run").hidden = true;
    this.view.close();
    byId("overview").hidden = false;
    document.title = this.#title;
    if (!isSameList) this.list.show(options);

    if (left && isSameList) {
      this.#returnFrom(left);
    } else if (path === "runs") {
      byId("runs").scrollIntoView();
      byId("runs").focus({ preventScroll: true });
    }
  }

  /** Puts the reader back where they left the overview, or on the run that they had got to. */
  #returnFrom(run) {
    scrollTo(0, this.#overviewScroll);
    if (this.#overviewFocus?.closest("#rows")) this.list.focusRow(run);
    else this.#overviewFocus?.focus({ preventScroll: true });
  }
}

// A browser too old to unpack the messages keeps the plain page.
if ("DecompressionStream" in window) {
  document.documentElement.classList.add("scripted");
  history.scrollRestoration = "manual";
  restoreTheme();
  // The list can be used while the packed messages, which come last, are still loading.
  arrivalOf("toast").then(() => new Page());
}
