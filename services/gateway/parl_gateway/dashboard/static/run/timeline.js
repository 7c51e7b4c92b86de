// A run over time: the plan, then a row for each step. Only the rows in view are drawn.

import { fill, h, refill, select } from "../dom.js";
import { count, duration, glyph } from "../format.js";
import { PHASES, swatch } from "./phases.js";

const [ROW, MAX_ROWS] = [26, 14];
const FILTERS = {
  all: ["All steps", () => true],
  critical: ["Critical path", (node) => node.critical],
  trouble: [
    "Failed or retried",
    ({ step, status }) => status === "UNKNOWN" || status === "FAILED" || step.attempts > 1,
  ],
  open: [
    "Waiting or running",
    ({ step }) => step.status === "WAITING" || step.status === "RUNNING",
  ],
};

export class Timeline {
  #model;
  #selected;
  #choose;
  #rows = [];
  #canvas = h("div.canvas", { role: "presentation" });
  #head = h("div.head");
  #legend = h("div.legend");
  #find = h("input", {
    type: "search",
    placeholder: "Step or tool",
    "aria-label": "Find a step",
    oninput: () => this.#filter(),
  });
  #show = select(
    Object.entries(FILTERS).map(([name, [text]]) => [name, text]),
    "all",
    { "aria-label": "Show", onchange: () => this.#filter() },
  );

  constructor(choose) {
    this.#choose = choose;
    this.view = h(
      "div.rows",
      {
        tabindex: 0,
        role: "listbox",
        "aria-label": "Timeline",
        style: { maxHeight: `${ROW * MAX_ROWS}px` },
        onscroll: () => this.#draw(),
        onkeydown: (event) => this.#key(event),
        // Not a click, which is lost if a live run is drawn anew between the press and the release.
        onmousedown: ({ target }) =>
          this.#go(this.#rows[target.closest("[role=option]")?.ariaPosInSet - 1]),
      },
      this.#canvas,
    );
    this.#find.addEventListener("keydown", ({ key }) => {
      if (key !== "Enter") return;
      this.#go(this.#rows[0]);
      this.view.focus();
    });
    this.element = h(
      "section.card.timeline",
      {},
      h("header", {}, h("h2", {}, "Timeline"), this.#find, this.#show),
      this.#head,
      this.view,
      h("footer", {}, this.#legend),
    );
  }

  show(model, selected) {
    [this.#model, this.#selected] = [model, selected];
    const kinds = new Set(model.spent.filter(({ step }) => step === null).map(({ kind }) => kind));
    for (const node of model.nodes) for (const { kind } of node.phases) kinds.add(kind);
    kinds.delete("engine");
    refill(
      this.#legend,
      Object.keys(PHASES)
        .filter((kind) => kinds.has(kind))
        .map((kind) => swatch(kind)),
      swatch("critical", "critical path"),
    );
    fill(this.#head, this.#axis(), this.#planRow());
    this.#filter();
  }

  select(node) {
    this.#selected = node;
    const [index, view] = [this.#rows.indexOf(node), this.view];
    if (index >= 0)
      view.scrollTop = Math.max(
        Math.min(view.scrollTop, index * ROW),
        (index + 1) * ROW - view.clientHeight,
      );
    this.#draw();
  }

  #go(node) {
    if (node) this.#choose(node);
  }

  #filter() {
    const text = this.#find.value.trim().toLowerCase();
    const matches = ({ number, step }) =>
      /^\d+$/.test(text) ? number === +text : step.tool.toLowerCase().includes(text);
    this.#rows = this.#model.nodes.filter(FILTERS[this.#show.value][1]).filter(matches);
    this.#canvas.style.height = `${Math.max(this.#rows.length, 1) * ROW}px`;
    this.#draw();
  }

  #percent(ms) {
    return `${(100 * ms) / Math.max(this.#model.ended - this.#model.began, 1)}%`;
  }

  #bar({ kind, start, end }) {
    const style = {
      left: this.#percent(start - this.#model.began),
      width: this.#percent(end - start),
    };
    return h("i", {
      "data-phase": kind,
      title: kind in PHASES && `${PHASES[kind]}: ${duration(end - start)}`,
      style,
    });
  }

  #axis() {
    const span = Math.max(this.#model.ended - this.#model.began, 1);
    const unit = span > 3 * 3_600_000 ? 3_600_000 : span > 180_000 ? 60_000 : 1;
    const power = unit * 10 ** Math.max(Math.floor(Math.log10(span / unit / 7)), 0);
    const step = power * [1, 2, 5, 10].find((factor) => span / (power * factor) <= 7);
    const ticks = Array.from({ length: Math.ceil((span * 0.97) / step) }, (_, index) =>
      h(
        "span",
        { style: { left: this.#percent(index * step) } },
        index ? duration(index * step) : "0",
      ),
    );
    this.element.style.setProperty("--tick", this.#percent(step));
    return h("div.row.axis", { "aria-hidden": "true" }, h("span"), h("div.track", {}, ticks));
  }

  /** The plan's lines as they arrived, or an agent's turns, and then the answer. */
  #planRow() {
    const { run, turns, replans, nodes, spent, began, ended } = this.#model;
    const lines = run.agent || run.language ? turns : nodes.map(({ step }) => step.planned_at);
    const streams =
      run.agent || run.language
        ? []
        : [run.turn_came_at ?? began, ...replans].map((start, index) => {
            const next = replans[index] ?? Infinity;
            return {
              kind: "plan",
              start,
              end: lines.reduce((last, at) => (at < next ? Math.max(last, at) : last), start),
            };
          });
    const own = spent.filter(({ step, kind }) => step === null && kind !== "engine");
    const marks = new Map(
      lines.map((at) => [Math.round((300 * (at - began)) / (ended - began)), at]),
    );
    const label = run.agent
      ? `Agent, ${count(run.agent.turns, "turn")}`
      : `Plan, ${count(nodes.length, "step")}`;
    return h(
      "div.row",
      { role: "img", "aria-label": label },
      h("span.muted", {}, label),
      h(
        "div.track",
        {},
        [...streams, ...own].map((phase) => this.#bar(phase)),
        own.map((phase) => this.#bar({ ...phase, kind: "critical" })),
        [...marks.values()].map((at) => this.#bar({ kind: "line", start: at, end: at })),
      ),
    );
  }

  #draw() {
    const [rows, first] = [this.#rows, Math.max(Math.floor(this.view.scrollTop / ROW) - 4, 0)];
    const chosen = rows.indexOf(this.#selected);
    const indexes = new Set(Array.from({ length: MAX_ROWS + 8 }, (_, index) => first + index)).add(
      chosen,
    );
    const shown = [...indexes].filter((index) => rows[index]).sort((a, b) => a - b);
    fill(
      this.#canvas,
      shown.map((index) => this.#row(rows[index], index)),
      !rows.length && h("span.row.muted", {}, "No such step"),
    );
    if (chosen >= 0)
      this.view.setAttribute("aria-activedescendant", `row-${this.#selected.number}`);
    else this.view.removeAttribute("aria-activedescendant");
  }

  #row(node, index) {
    const { number, step } = node;
    const took = node.took === null ? "" : duration(node.took);
    const critical = node.critical
      ? this.#model.spent.filter((phase) => phase.step === number)
      : [];
    return h(
      "div.row",
      {
        id: `row-${number}`,
        role: "option",
        style: { top: `${index * ROW}px` },
        "aria-selected": String(node === this.#selected),
        "aria-setsize": this.#rows.length,
        "aria-posinset": index + 1,
        "aria-label": [
          `Step ${number}`,
          step.tool,
          node.state,
          took,
          node.critical && "on the critical path",
        ]
          .filter(Boolean)
          .join(", "),
      },
      h("span", {}, glyph(node.status), h("span.muted", {}, `${number} `), step.tool),
      h(
        "div.track",
        {},
        node.phases.filter(({ kind }) => kind !== "engine").map((phase) => this.#bar(phase)),
        critical.length > 0 &&
          this.#bar({ kind: "critical", start: critical[0].start, end: critical.at(-1).end }),
      ),
      h("span.number.muted", {}, took),
    );
  }

  #key(event) {
    const [at, last] = [this.#rows.indexOf(this.#selected), this.#rows.length - 1];
    const to = {
      ArrowDown: at + 1,
      ArrowUp: at - 1,
      PageDown: at + MAX_ROWS,
      PageUp: at - MAX_ROWS,
      Home: 0,
      End: last,
    }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    this.#go(this.#rows[Math.max(0, Math.min(to, last))]);
  }
}
