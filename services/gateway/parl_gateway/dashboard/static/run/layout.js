// Where the graph's boxes and edges go. Boxes sit on a grid, so long edges can run between its rows.

import { clip } from "../format.js";
import { itemsOf } from "./calls.js";

export const [WIDTH, HEIGHT] = [142, 42];
const [ACROSS, DOWN, MARGIN] = [WIDTH + 44, HEIGHT + 16, 18];

function resourcesOf({ step }) {
  const names = [
    ...(step.resources ?? []).map((name) => ["pool", name]),
    ...(step.implicit_deps ?? []).map((name) => ["needs healthy", name]),
  ];
  if (step.lock) {
    const value = itemsOf(step).length ? undefined : step.args?.[step.lock];
    names.push(["lock", value === undefined ? step.lock : `${step.lock} ${JSON.stringify(value)}`]);
  }
  return names;
}

/** A box is a step's `node` or a `resource`. An edge is data, control or resource. */
export function layOut({ nodes, path }) {
  const [boxes, edges, resources] = [[], [], new Map()];
  const before = new Map(path.map((node, index) => [node, path[index - 1]]));
  for (const node of nodes) {
    const box = { node, layer: 0, inputs: [] };
    const [needs, follows] = [new Set(node.step.needs), new Set(node.step.follows)];
    const sources = new Set(node.sources);
    if (node.prompt && !sources.has(node.prompt)) {
      sources.add(node.prompt);
      follows.add(node.prompt.number);
    }
    for (const source of sources) {
      const from = boxes[source.index];
      box.layer = Math.max(box.layer, from.layer + 1);
      box.inputs.push(from);
      const critical = before.get(node) === source;
      const both = needs.has(source.number) && follows.has(source.number);
      if (needs.has(source.number)) edges.push({ kind: "data", from, to: box, critical, shift: 0 });
      if (follows.has(source.number))
        edges.push({ kind: "control", from, to: box, critical, shift: both ? 8 : 0 });
    }
    for (const resource of resourcesOf(node)) {
      const key = resource.join(" ");
      if (!resources.has(key))
        resources.set(key, {
          resource: [resource[0], clip(resource[1], 200)],
          layer: Infinity,
          inputs: [],
        });
      const from = resources.get(key);
      from.layer = Math.min(from.layer, box.layer - 1);
      edges.push({ kind: "resource", from, to: box, shift: 12 });
    }
    boxes.push(box);
  }
  const all = [...boxes, ...resources.values()];
  place(all);
  for (const edge of edges) edge.shape = route(edge);
  const extent = (measure) => all.reduce((most, box) => Math.max(most, measure(box)), 0) + MARGIN;
  return {
    boxes,
    all,
    edges,
    width: extent((box) => box.x + WIDTH),
    height: extent((box) => box.y + HEIGHT),
  };
}

/** A layer with too many boxes takes several columns, and too many layers wrap like lines of text. */
function place(all) {
  const maxRows = Math.max(12, Math.ceil(Math.sqrt(all.length * 1.2)));
  const maxColumns = Math.max(12, Math.ceil(Math.sqrt(all.length * 0.8)));
  const layers = [...Map.groupBy(all, (box) => box.layer)].sort(([a], [b]) => a - b);
  let [column, top, bottom] = [0, 0, 0];
  for (const [, layer] of layers) {
    if (column >= maxColumns) [column, top] = [0, bottom];
    // Level with its inputs where there is room, which keeps edges short and mostly uncrossed.
    for (const box of layer) {
      const rows = box.inputs.map((input) => input.row).filter((row) => row >= top);
      box.wish = rows.length ? Math.floor(rows.reduce((a, b) => a + b) / rows.length) : top;
    }
    layer.sort((a, b) => !a.node - !b.node || a.wish - b.wish);
    let row = top;
    for (const [index, box] of layer.entries()) {
      if (row >= top + maxRows) [column, row] = [column + 1, top];
      const lowest = Math.max(bottom, top + layer.length) - (layer.length - index);
      box.row = layer.length > maxRows ? row : Math.max(row, Math.min(box.wish, lowest));
      [box.x, box.y] = [MARGIN + column * ACROSS, MARGIN + box.row * DOWN];
      row = box.row + 1;
      bottom = Math.max(bottom, row);
    }
    column++;
  }
}

function route({ from, to, shift }) {
  const [x1, y1] = [from.x + WIDTH, from.y + HEIGHT / 2 + (from.node ? shift : 0)];
  const [x2, y2] = [to.x - 5, to.y + HEIGHT / 2 + shift];
  const gap = ACROSS - WIDTH - 5;
  const bend = (xa, ya, xb, yb) => `C${(xa + xb) / 2} ${ya} ${(xa + xb) / 2} ${yb} ${xb} ${yb}`;
  if (to.x - from.x === ACROSS) return `M${x1} ${y1}${bend(x1, y1, x2, y2)}`;
  const lane = to.y + HEIGHT / 2 + (from.y >= to.y ? DOWN : -DOWN) / 2 + shift / 4;
  if (to.x > from.x)
    return `M${x1} ${y1}${bend(x1, y1, x1 + gap, lane)}H${x2 - gap}${bend(x2 - gap, lane, x2, y2)}`;
  return `M${x1} ${y1}C${x1 + 18} ${y1} ${x1 + 18} ${lane} ${x1} ${lane}H${x2}C${x2 - 14} ${lane} ${x2 - 14} ${y2} ${x2} ${y2}`;
}
