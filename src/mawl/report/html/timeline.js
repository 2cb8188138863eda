
// A run's timeline. Every step is in the page already; this hides, orders and folds them.
{
  const BATCH = 100;
  const MANY = 500; // rows, past which only the batches in view are laid out
  const ROW_HEIGHT = 28;
  const timelines = new Map(); // by their ids, which a fresh copy of a run in progress keeps
  const unfiltered = () => ({ troubles: new Set(), kinds: new Set(), text: "" });
  const toggle = (set, item) => set.delete(item) || set.add(item);

  class Timeline {
    constructor(element, earlier) {
      this.element = element;
      this.view = earlier?.view ?? { ...unfiltered(), slowest: false, folded: new Set(), top: 0 };
      this.box = element.querySelector(".steps");
      this.batches = [...this.box.children];
      const above = [];
      this.rows = [...element.querySelectorAll(".step")].map((step) => {
        const { depth, took, trouble } = step.dataset;
        const summary = step.firstElementChild;
        const fold = summary.querySelector(".fold");
        // One row takes the Tab key and the arrows do the rest, so that nobody has to tab through 10,000.
        summary.tabIndex = -1;
        if (fold) fold.tabIndex = -1;
        const row = { step, summary, fold, trouble, took: Number(took), kind: step.classList[1], parent: above[depth - 1] };
        above[depth] = row;
        return row;
      });
      this.byStep = new Map(this.rows.map((row) => [row.step, row]));
      this.order = this.rows;
      this.draw();
      if (earlier) this.box.scrollTop = this.view.top;
      this.box.addEventListener("scroll", () => (this.view.top = this.box.scrollTop));
    }

    static of(node) {
      const element = node.closest?.(".timeline");
      if (!element) return null;
      const known = timelines.get(element.id);
      if (known?.element !== element) timelines.set(element.id, new Timeline(element, known));
      return timelines.get(element.id);
    }

    draw() {
      const { troubles, kinds, slowest, folded } = this.view;
      const text = this.view.text.trim().toLowerCase();
      const filtered = Boolean(troubles.size || kinds.size || text);
      let matching = 0;
      for (const row of this.rows) {
        row.matches =
          (!troubles.size || troubles.has(row.trouble)) &&
          (!kinds.size || kinds.has(row.kind)) &&
          (!text || (row.text ??= row.step.textContent.toLowerCase()).includes(text));
        matching += row.matches;
        row.shown = row.matches;
      }
      if (!slowest) {
        // A step is never shown without the agents that it is under.
        for (const row of this.rows.toReversed()) if (row.shown && row.parent) row.parent.shown = true;
        for (const row of this.rows) if (row.parent && (!row.parent.shown || folded.has(row.parent.step.id))) row.shown = false;
      }
      for (const { step, fold, shown, matches } of this.rows) {
        step.toggleAttribute("hidden", !shown);
        step.classList.toggle("context", shown && !matches);
        fold?.setAttribute("aria-expanded", slowest || !folded.has(step.id));
      }
      this.arrange();
      this.shown = this.order.filter((row) => row.shown);
      this.box.classList.toggle("many", this.shown.length > MANY);
      this.tabTo(this.current?.shown ? this.current : this.shown[0]);

      const status = this.element.querySelector("[role=status]");
      status.textContent = (filtered ? `${matching.toLocaleString("en")} of ` : "") + status.dataset.all;
      for (const button of this.element.querySelectorAll(".controls button")) {
        const { trouble, kind } = button.dataset;
        const on = trouble ? troubles.has(trouble) : kind ? kinds.has(kind) : "slowest" in button.dataset ? slowest : folded.size > 0;
        button.setAttribute("aria-pressed", on);
      }
      this.element.querySelector("input").value = this.view.text;
    }

    arrange() {
      const { slowest } = this.view;
      const reordered = slowest !== this.box.classList.contains("flat");
      if (reordered) this.order = slowest ? this.rows.toSorted((a, b) => b.took - a.took) : this.rows;
      this.box.classList.toggle("flat", slowest);
      this.batches.forEach((batch, at) => {
        const rows = this.order.slice(at * BATCH, (at + 1) * BATCH);
        if (reordered) batch.replaceChildren(...rows.map((row) => row.step));
        const shown = rows.filter((row) => row.shown).length;
        batch.hidden = !shown;
        batch.style.containIntrinsicHeight = `${shown * ROW_HEIGHT}px`;
      });
    }

    press({ dataset }) {
      const { view } = this;
      if ("slowest" in dataset) view.slowest = !view.slowest;
      else if ("fold" in dataset) this.foldAgents();
      else {
        toggle(dataset.kind ? view.kinds : view.troubles, dataset.kind ?? dataset.trouble);
        view.folded.clear();
      }
      this.redraw();
    }

    redraw() {
      this.draw();
      this.box.scrollTop = 0;
    }

    // Every agent, but for one that all the others are under. Pressed again, it opens all folds.
    foldAgents() {
      const agents = this.rows.filter((row) => row.kind === "agent" && row.fold);
      const isInside = (row) => row && (row === agents[0] || isInside(row.parent));
      if (agents.length > 1 && isInside(agents.at(-1))) agents.shift();
      this.view.folded = new Set(this.view.folded.size ? [] : agents.map((row) => row.step.id));
      this.view.slowest = false;
    }

    fold(row) {
      toggle(this.view.folded, row.step.id);
      this.draw();
    }

    // Undo only what hides this step.
    reveal(step) {
      const row = this.byStep.get(step);
      if (!row.shown) {
        for (let above = row.parent; above; above = above.parent) this.view.folded.delete(above.step.id);
        if (!row.matches) Object.assign(this.view, unfiltered());
        this.draw();
      }
      step.open = true;
      this.tabTo(row);
      row.summary.focus({ preventScroll: true });
      step.scrollIntoView({ block: "start" });
      this.element.scrollIntoView({ block: "nearest" });
    }

    tabTo(row) {
      if (this.current) this.current.summary.tabIndex = -1;
      this.current = row;
      if (row) row.summary.tabIndex = 0;
    }

    // Whether the key was one of a tree's.
    move(row, key) {
      const at = this.shown.indexOf(row);
      const expanded = !this.view.slowest && row.fold?.getAttribute("aria-expanded");
      if ((key === "ArrowLeft" && expanded === "true") || (key === "ArrowRight" && expanded === "false")) {
        this.fold(row);
        return true;
      }
      const to = { ArrowDown: at + 1, ArrowRight: at + 1, ArrowUp: at - 1, Home: 0, End: this.shown.length - 1 }[key];
      const next = key === "ArrowLeft" ? !this.view.slowest && row.parent : this.shown[to];
      if (next) next.summary.focus();
      return Boolean(next);
    }
  }

  function reveal(hash) {
    const target = document.getElementById(hash.slice(1));
    if (target?.matches(".step")) Timeline.of(target).reveal(target);
  }

  // A model's history is in the page once, with the calls that were first given it.
  function fill(earlier) {
    const { thread, numbers } = earlier.dataset;
    const written = earlier.closest(".steps").querySelectorAll(`.step > .message[data-thread="${thread}"]`);
    const byNumber = new Map([...written].map((message) => [Number(message.dataset.number), message]));
    earlier.querySelector("a").remove();
    for (const [first, last] of numbers.split(" ").map((range) => range.split("-").map(Number))) {
      for (let number = first; number <= last; number++) earlier.append(byNumber.get(number).cloneNode(true));
    }
  }

  // All on the document, since the server replaces a run in progress as it grows.
  addEventListener("click", (event) => {
    const { target } = event;
    const link = target.closest(".run a[href^='#']");
    const button = target.closest(".timeline button");
    if (link?.dataset.trouble) {
      const timeline = Timeline.of(document.getElementById(link.hash.slice(1)));
      Object.assign(timeline.view, unfiltered(), { troubles: new Set([link.dataset.trouble]), folded: new Set() });
      timeline.redraw();
    } else if (link?.hash === location.hash) {
      event.preventDefault(); // no hashchange would follow
      reveal(link.hash);
    } else if (button?.matches(".fold")) {
      event.preventDefault(); // or its step would open too
      const timeline = Timeline.of(button);
      timeline.fold(timeline.byStep.get(button.closest(".step")));
    } else if (button) {
      Timeline.of(button).press(button);
    }
  });
  addEventListener("input", ({ target }) => {
    const timeline = Timeline.of(target);
    if (!timeline) return;
    Object.assign(timeline.view, { text: target.value, folded: new Set() });
    timeline.redraw();
  });
  addEventListener("focusin", ({ target }) => {
    const timeline = Timeline.of(target);
    if (timeline && target.matches(".step > summary")) timeline.tabTo(timeline.byStep.get(target.parentNode));
  });
  addEventListener("keydown", (event) => {
    if (!event.target.matches(".step > summary") || event.altKey || event.ctrlKey || event.metaKey) return;
    const timeline = Timeline.of(event.target);
    if (timeline.move(timeline.byStep.get(event.target.parentNode), event.key)) event.preventDefault();
  });
  document.addEventListener("toggle", ({ target }) => target.matches(".earlier[open]:has(> a)") && fill(target), true);
  addEventListener("hashchange", () => reveal(location.hash));
  addEventListener("load", () => reveal(location.hash));

  const prepare = () => document.querySelectorAll(".run:not([hidden]) .timeline").forEach(Timeline.of);
  new MutationObserver(prepare).observe(document.querySelector("main"), { childList: true });
  prepare();
}
