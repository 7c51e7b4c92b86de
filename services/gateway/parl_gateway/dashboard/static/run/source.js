// A Python plan's source. The selected step's line is marked, and a line leads to its steps.

import { h, refill } from "../dom.js";
import { visible } from "../format.js";

/** A plan that may hold a secret argument is masked whole. */
export const hasSource = (run) => run.language && !run.sensitive;

export class Source {
  #code = "";
  #byLine = new Map();
  #selected;
  #lines = h("ol", { tabindex: 0, "aria-label": "Source" });

  constructor(choose) {
    this.element = h(
      "section.card.source",
      { hidden: true },
      h("header", {}, h("h2", {}, "Source")),
      this.#lines,
    );
    // A line in a loop has many steps, and each press goes to the next.
    this.#lines.addEventListener("click", ({ target }) => {
      const nodes = this.#byLine.get(target.closest("li")?.value) ?? [];
      if (nodes.length) choose(nodes[(nodes.indexOf(this.#selected) + 1) % nodes.length]);
    });
  }

  show({ run, nodes }, selected) {
    this.#code = hasSource(run) ? run.plan : "";
    this.#byLine = Map.groupBy(nodes, ({ step }) => step.line);
    this.#selected = selected;
    this.element.hidden = !this.#code;
    this.#draw();
  }

  select(node) {
    this.#selected = node;
    this.#draw();
    const [line, list] = [this.#lines.querySelector("[aria-current]"), this.#lines];
    const top = line?.offsetTop - list.scrollTop;
    if (top < 0 || top > list.clientHeight - line?.offsetHeight)
      list.scrollTop = line.offsetTop - list.clientHeight / 2;
  }

  #draw() {
    const line = (text, index) =>
      h(
        this.#byLine.has(index + 1) ? "li.called" : "li",
        { value: index + 1, "aria-current": this.#selected?.step.line === index + 1 && "true" },
        h("code", {}, visible(text)),
      );
    if (this.#code)
      refill(
        this.#lines,
        this.#code
          .trimEnd()
          .split(/\r\n?|\n/)
          .map(line),
      );
  }
}
