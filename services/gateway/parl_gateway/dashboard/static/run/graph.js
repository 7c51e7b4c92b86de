// A run as a graph. Only what is in view is drawn, so its cost does not grow with the run.

import { button, fill, h, svg } from "../dom.js";
import { GLYPHS, clip, count, duration, visible } from "../format.js";
import { itemsOf } from "./calls.js";
import { HEIGHT, WIDTH, layOut } from "./layout.js";

const KINDS = { data: "data", control: "control", resource: "resource" };
const [MIN_HEIGHT, MAX_HEIGHT, SCROLL_BAR] = [80, 320, 10];
const READABLE = 0.45; // Below this scale, a box is only its colour.
const CROWDED = 150; // Edges in view.

export class Graph {
  #layout;
  #selected;
  #choose;
  #scale = null; // Until the user zooms, it follows the run's size. 0 is to fit.
  #drawing = svg("svg", { role: "presentation" });
  #canvas = h("div.canvas", {}, this.#drawing);

  constructor(choose, signal) {
    this.#choose = choose;
    this.view = h(
      "div.graph",
      {
        tabindex: 0,
        role: "listbox",
        "aria-label": "Graph",
        onscroll: () => this.#draw(),
        onmousedown: (event) => this.#press(event),
        onkeydown: (event) => this.#key(event),
      },
      this.#canvas,
    );
    const sample = (kind) =>
      svg("svg", { width: 26, height: 10 }, svg(`path.edge.${kind}`, { d: "M1 5H25" }));
    const legend = [...Object.entries(KINDS), ["critical", "critical path"]].map(([kind, text]) =>
      h("span", {}, sample(kind), text),
    );
    this.element = h(
      "section.card",
      {},
      h(
        "header",
        {},
        h("h2", {}, "Graph"),
        h("div.legend", {}, legend),
        button("−", () => this.#zoom(1 / 1.4), ".small", { "aria-label": "Zoom out" }),
        button("+", () => this.#zoom(1.4), ".small", { "aria-label": "Zoom in" }),
        button("Fit", () => this.#zoom(0), ".small"),
      ),
      this.view,
    );
    const resized = new ResizeObserver(() => this.#draw());
    resized.observe(this.element);
    signal.addEventListener("abort", () => resized.disconnect());
  }

  show(model, selected) {
    [this.#layout, this.#selected] = [layOut(model), selected];
    this.#draw();
  }

  select(node) {
    this.#selected = node;
    this.#reveal();
  }

  get #box() {
    return this.#layout.boxes[this.#selected?.index];
  }

  get #zoomed() {
    return this.#scale === null ? this.#natural : Math.max(this.#scale, this.#fit);
  }

  get #fit() {
    const { width, height } = this.#layout;
    return Math.min(1, this.view.offsetWidth / width, this.view.offsetHeight / height);
  }

  get #natural() {
    return Math.max(0.8, Math.min(1, this.view.offsetWidth / this.#layout.width));
  }

  #size() {
    const [{ width, height }, scale] = [this.#layout, this.#zoomed];
    Object.assign(this.#canvas.style, {
      width: `${Math.floor(width * scale)}px`,
      height: `${Math.floor(height * scale)}px`,
    });
    this.view.style.height = `${Math.min(Math.max(Math.ceil(height * this.#natural) + SCROLL_BAR, MIN_HEIGHT), MAX_HEIGHT)}px`;
  }

  #zoom(factor) {
    this.#scale = Math.min(1.4, this.#zoomed * factor);
    this.#reveal();
  }

  #reveal() {
    this.#size();
    const [box, scale, view] = [this.#box, this.#zoomed, this.view];
    if (box) {
      const within = (at, size, scrolled, room) =>
        at * scale >= scrolled && (at + size) * scale <= scrolled + room
          ? scrolled
          : (at + size / 2) * scale - room / 2;
      view.scrollTo(
        within(box.x, WIDTH, view.scrollLeft, view.clientWidth),
        within(box.y, HEIGHT, view.scrollTop, view.clientHeight),
      );
    }
    this.#draw();
  }

  #draw() {
    if (!this.#layout) return;
    this.#size();
    const [{ all, edges, boxes, width, height }, scale, view, chosen] = [
      this.#layout,
      this.#zoomed,
      this.view,
      this.#box,
    ];
    // Once all fits, the scroll bars and the scrolling go, but the browser may not show that yet.
    const [left, top, across, down] =
      scale <= this.#fit
        ? [0, 0, width, height]
        : [
            view.scrollLeft / scale,
            view.scrollTop / scale,
            Math.min(view.clientWidth / scale, width),
            Math.min(view.clientHeight / scale, height),
          ];
    const inView = (a, b = a) =>
      Math.max(a.x, b.x) + WIDTH + 20 > left &&
      Math.min(a.x, b.x) - 20 < left + across &&
      Math.max(a.y, b.y) + HEIGHT + 20 > top &&
      Math.min(a.y, b.y) - 20 < top + down;
    const shown = all.filter((box) => inView(box) || box === chosen);
    const lines = edges.filter((edge) => inView(edge.from, edge.to));
    const readable = scale >= READABLE;

    const attributes = {
      viewBox: `${left} ${top} ${across} ${down}`,
      width: Math.floor(across * scale),
      height: Math.floor(down * scale),
    };
    for (const [name, value] of Object.entries(attributes)) this.#drawing.setAttribute(name, value);
    fill(
      this.#drawing,
      drawEdges(lines, chosen, readable),
      readable
        ? shown.map((box) => drawBox(box, box === chosen, boxes.length))
        : drawOverview(shown, chosen, boxes.length),
    );
    if (chosen) view.setAttribute("aria-activedescendant", `box-${chosen.node.number}`);
    else view.removeAttribute("aria-activedescendant");
  }

  /** Not a click, which is lost if a live run is drawn anew between the press and the release. */
  #press({ target, clientX, clientY }) {
    if (target === this.view) return; // Its scroll bar.
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(
      this.#drawing.getScreenCTM().inverse(),
    );
    const hit = this.#layout.boxes.find(
      (box) => x >= box.x && x <= box.x + WIDTH && y >= box.y && y <= box.y + HEIGHT,
    );
    if (hit) this.#choose(hit.node);
  }

  #key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const [{ boxes }, box] = [this.#layout, this.#box];
    const zoom = { "+": 1.4, "=": 1.4, "-": 1 / 1.4, 0: 0 }[event.key];
    const distance = (other) => Math.abs(other.x - box.x) * 1000 + Math.abs(other.y - box.y);
    const nearest = (those) => those.toSorted((a, b) => distance(a) - distance(b))[0];
    const along = (nodes, side) =>
      nearest(
        nodes.length
          ? nodes.map((node) => boxes[node.index])
          : boxes.filter((other) => Math.sign(other.x - box.x) === side),
      );
    const move = {
      ArrowLeft: () => along(box.node.sources, -1),
      ArrowRight: () => along(box.node.dependents, 1),
      ArrowUp: () => nearest(boxes.filter((other) => other.y < box.y)),
      ArrowDown: () => nearest(boxes.filter((other) => other.y > box.y)),
      Home: () => boxes[0],
      End: () => boxes.at(-1),
    }[event.key];
    if (zoom === undefined && !move) return;
    event.preventDefault();
    if (!move) return this.#zoom(zoom);
    const to = box ? move() : boxes[0];
    if (to) this.#choose(to.node);
  }
}

/** One path for all the edges that look alike. In a crowd, only the selected step's stand out. */
function drawEdges(lines, chosen, readable) {
  const touches = ({ from, to }) => from === chosen || to === chosen;
  const few = lines.filter(touches).length <= CROWDED;
  const look = (edge) =>
    few && touches(edge) ? ".chosen" : lines.length > CROWDED ? ".faint" : "";
  // A thinned crowd looks the same, and thousands of crossing curves take seconds to paint.
  const stride = Math.ceil(lines.length / (4 * CROWDED));
  const kept = lines.filter(
    (edge, index) => index % stride === 0 || edge.critical || look(edge) === ".chosen",
  );
  const shapes = (those) => those.map((edge) => edge.shape).join("");
  const head = ({ to, shift }) => `M${to.x} ${to.y + HEIGHT / 2 + shift}l-7 -3.5v7z`;
  return [
    svg("path.edge.critical", { d: shapes(kept.filter((edge) => edge.critical)) }),
    [...Map.groupBy(kept, (edge) => edge.kind + look(edge))].map(([classes, those]) => [
      svg(`path.edge.${classes}`, { d: shapes(those) }),
      readable && svg(`path.head.${classes}`, { d: those.map(head).join("") }),
    ]),
  ];
}

function drawBox({ x, y, node, resource }, chosen, size) {
  const transform = `translate(${x} ${y})`;
  if (resource) {
    const [kind, name] = [resource[0], visible(resource[1])];
    return svg(
      "g.resource",
      { transform, role: "img" },
      svg("title", {}, `${kind} ${name}`),
      svg("rect", { y: 3, width: WIDTH, height: HEIGHT - 6, rx: 18 }),
      svg("text.minor", { x: WIDTH / 2, y: 17 }, kind),
      svg("text", { x: WIDTH / 2, y: 31 }, clip(name, 18)),
    );
  }
  const { step, number, status } = node;
  const items = itemsOf(step).length;
  const extra = items ? count(items, "item") : step.attempts > 1 ? `${step.attempts} tries` : "";
  const state = status === "SUCCESS" && node.took !== null ? duration(node.took) : node.state;
  return svg(
    node.critical ? "g.box.critical" : "g.box",
    {
      transform,
      id: `box-${number}`,
      role: "option",
      "data-status": status,
      "aria-selected": String(chosen),
      "aria-setsize": size,
      "aria-posinset": node.index + 1,
    },
    svg("title", {}, `Step ${number}, ${step.tool}, ${node.state}`),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: 7 }),
    svg("text.mark", { x: 14, y: 18 }, GLYPHS[status]),
    svg("text", { x: 26, y: 18 }, clip(`${number} ${step.tool}`, 15)),
    svg("text.minor", { x: 26, y: 33 }, clip(extra ? `${state} · ${extra}` : state, 20)),
  );
}

function drawOverview(shown, chosen, size) {
  const outline = ({ x, y }) => `M${x} ${y}h${WIDTH}v${HEIGHT}h${-WIDTH}z`;
  return [
    [...Map.groupBy(shown, (box) => box.node?.status ?? "NOT_STARTED")].map(([status, those]) =>
      svg("path.blocks", { "data-status": status, d: those.map(outline).join("") }),
    ),
    chosen && [drawBox(chosen, true, size), svg("path.spot", { d: outline(chosen) })],
  ];
}
