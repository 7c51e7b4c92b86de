// How long runs took, by their graph's depth and over time.

import { get } from "../api.js";
import { empty, field, h, refill, select } from "../dom.js";
import { count, duration, minute, moment } from "../format.js";
import { address, remember } from "../links.js";
import { keepCurrent } from "../live.js";

const COLUMNS = 30;
const SHADES = 7;
const PERIODS = [
  ["15", "15 minutes"],
  ["60", "Hour"],
  ["360", "6 hours"],
  ["1440", "Day"],
];
const MEASURES = [
  ["p95_ms", "p95"],
  ["p50_ms", "Median"],
];

export function heatmapView({ query, signal }) {
  const among = (choices, value, usual) => (choices.some(([one]) => one === value) ? value : usual);
  const chosen = {
    minutes: among(PERIODS, query.minutes, "60"),
    measure: among(MEASURES, query.measure, "p95_ms"),
  };
  const readout = h(
    "p.muted",
    {},
    "Point at a cell for its figures; open it for the runs that it counts.",
  );
  const read = ({ target }) =>
    target.ariaLabel && target.matches("a") && (readout.textContent = target.ariaLabel);
  const chart = h("div", { onkeydown: moveFocus, onfocusin: read, onpointerover: read });
  const live = keepCurrent(signal, 10_000, async () => {
    const map = await get("heatmap", signal, { minutes: chosen.minutes, columns: COLUMNS });
    refill(
      chart,
      map.cells.length ? grid(map, chosen.measure) : empty("No run has ended in this time."),
    );
  });
  function onchange({ target }) {
    chosen[target.name] = target.value;
    remember(address("latency", chosen), signal);
    live.soon();
  }
  const controls = h(
    "div.filters",
    { onchange },
    field("Last", select(PERIODS, chosen.minutes, { name: "minutes" })),
    field("Measure", select(MEASURES, chosen.measure, { name: "measure" })),
  );
  return [h("h1", {}, "Latency by graph depth"), controls, live.problem, chart, readout];
}

function grid({ since, until, column_ms: step, cells }, measure) {
  // On a log scale, or one run that waited for approval would wash out the rest.
  const logs = cells.map((cell) => Math.log(Math.max(cell[measure], 1)));
  const low = logs.reduce((a, b) => Math.min(a, b));
  const range = Math.max(logs.reduce((a, b) => Math.max(a, b)) - low, Math.LN2);
  const shade = (ms) => Math.round(((Math.log(Math.max(ms, 1)) - low) / range) * (SHADES - 1));
  const columns = Array.from({ length: Math.ceil((until - since) / step) }, (_, index) => index);
  const depths = [...Map.groupBy(cells, (cell) => cell.depth)].sort(([a], [b]) => b - a);
  let first = true;

  function box(cell) {
    if (!cell) return h("td");
    const { at, depth, runs } = cell;
    const label = `Depth ${depth}, ${moment(at)}: ${count(runs, "run")}, median ${duration(cell.p50_ms)}, p95 ${duration(cell.p95_ms)}`;
    const tabindex = first ? 0 : -1;
    first = false;
    const href = address("runs", { status: "ENDED", depth, since: at, until: at + step });
    return h(
      "td",
      {},
      h("a", {
        href,
        tabindex,
        title: label,
        "aria-label": label,
        "data-shade": shade(cell[measure]),
        "data-key": `${depth} ${at}`,
      }),
    );
  }

  function row([depth, those]) {
    const byColumn = new Map(those.map((cell) => [Math.floor((cell.at - since) / step), cell]));
    return h(
      "tr",
      {},
      h("th", { scope: "row" }, `depth ${depth}`),
      columns.map((index) => box(byColumn.get(index))),
    );
  }

  const times = columns
    .filter((index) => index % 5 === 0)
    .map((index) =>
      h(
        "th",
        { scope: "col", colspan: Math.min(5, columns.length - index) },
        minute(since + index * step),
      ),
    );
  const key = Array.from({ length: SHADES }, (_, index) =>
    h(
      "span",
      {},
      h("i", { "data-shade": index }),
      duration(Math.round(Math.exp(low + (range * index) / (SHADES - 1)))),
    ),
  );
  return h(
    "div.card.padded",
    {},
    h(
      "div.scrolls",
      {},
      h(
        "table.heatmap",
        { "aria-label": "Latency by depth and time" },
        h("tbody", {}, depths.map(row)),
        h("tfoot", {}, h("tr", {}, h("th"), times)),
      ),
    ),
    h("div.legend", {}, key),
  );
}

/** To the nearest cell that has runs, in the arrow's direction. */
function moveFocus(event) {
  const [dx, dy] =
    { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ??
    [];
  if (dx === undefined || !event.target.matches("a")) return;
  event.preventDefault();
  const place = ({ parentNode: cell }) => [cell.cellIndex, cell.parentNode.rowIndex];
  const [x, y] = place(event.target);
  let [best, nearest] = [event.target, Infinity];
  for (const link of event.currentTarget.querySelectorAll("a")) {
    const [across, down] = [place(link)[0] - x, place(link)[1] - y];
    const distance = Math.abs(across) + 1000 * Math.abs(down);
    if (across * dx + down * dy > 0 && distance < nearest) [best, nearest] = [link, distance];
  }
  best.focus();
}
