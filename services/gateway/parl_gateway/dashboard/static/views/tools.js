// How each tool is doing. The gateway lists the worst first.

import { get } from "../api.js";
import { empty, h, refill, table } from "../dom.js";
import { badge, duration, number } from "../format.js";
import { address } from "../links.js";
import { keepCurrent } from "../live.js";

const HEADINGS = [
  "Tool",
  "Breaker",
  "Attempts#",
  "Errors#",
  "Median#",
  "p95#",
  "",
  "Queued#",
  "Running#",
];

export function toolsView({ signal }) {
  const list = h("div");
  const live = keepCurrent(signal, 2000, async () => {
    const { tools } = await get("tools", signal);
    const slowest = Math.max(1, ...tools.map((tool) => tool.p95_ms ?? 0));
    const rows = tools.map((tool) => row(tool, slowest));
    refill(
      list,
      rows.length
        ? h("div.card.tools", {}, table("Tools", HEADINGS, rows))
        : empty("No executor has announced a tool."),
    );
  });
  return [
    h("h1", {}, "Tools"),
    h("p.muted", {}, "The last minute, across all executors and tenants."),
    live.problem,
    list,
  ];
}

function row(tool, slowest) {
  const { name, calls, errors } = tool;
  const bar = (ms) => h("span", { style: { width: `${(100 * (ms ?? 0)) / slowest}%` } });
  const figure = (value) => h(value ? "td.number" : "td.number.muted", {}, number(value));
  return h(
    "tr",
    {},
    h(
      "td.about",
      {},
      h("a.name", { href: address("runs", { tool: name }), "data-key": name }, name),
      tool.write && h("span.tag", {}, "write"),
      tool.approval && h("span.tag", {}, "approval"),
      h("span.muted", { title: tool.description }, tool.description),
    ),
    h("td", {}, tool.breaker === "open" ? badge("FAILED", "open") : h("span.muted", {}, "closed")),
    figure(calls),
    errors
      ? h("td.number.bad", {}, `${number(errors)} (${Math.ceil((100 * errors) / calls)}%)`)
      : figure(0),
    h("td.number", {}, duration(tool.p50_ms)),
    h("td.number", {}, duration(tool.p95_ms)),
    h("td", { "aria-hidden": "true" }, h("div.spread", {}, bar(tool.p95_ms), bar(tool.p50_ms))),
    figure(tool.queued),
    figure(tool.running),
  );
}
