// The list of runs, the newest first.

import { now } from "../api.js";
import { empty, field, h, refill, select, table } from "../dom.js";
import { badge, count, duration, moment, number, runBadge, visible, word } from "../format.js";
import { address, remember, runAddress } from "../links.js";
import { findRuns, pageLinks, tags } from "../listing.js";
import { keepCurrent } from "../live.js";

const PAGE = 50;
const FILTERS = ["like", "status", "tool", "agent", "thread", "depth", "since", "until"];
const WANTED = {
  approval: "approval",
  answer: "an answer",
  settlement: "a settlement",
  message: "a message",
};
const STATUSES = [
  ["", "Any"],
  ["RUNNING", "Running"],
  ["WAITING", "Waiting"],
  ["UNKNOWN", "To settle"],
  ["ENDED", "Ended"],
  ["FAILED", "Failed"],
  ["SUCCESS", "Succeeded"],
  ["CANCELLED", "Cancelled"],
];

export function runsView({ me, query, signal }) {
  const list = h("div", { onkeydown: moveFocus });
  const live = keepCurrent(signal, 1500, async () => {
    const asked = query;
    const filters = Object.fromEntries(FILTERS.map((name) => [name, asked[name]]));
    const status = asked.status === "ENDED" ? { status: "", ended: true } : {};
    function searching() {
      if (asked === query && !list.querySelector("table"))
        refill(list, empty("Looking through older runs…"));
      return asked === query;
    }
    const wanted = { ...filters, ...status, cursor: asked.cursor, limit: PAGE };
    const page = await findRuns(wanted, signal, searching);
    if (asked === query) refill(list, listing(page, filters, asked.cursor));
    return asked.like ? 30_000 : page.restMs; // Each search embeds its text, which may cost money.
  });
  function onchange(changed) {
    query = { ...query, ...changed, cursor: undefined };
    remember(address("runs", query), signal);
    refill(list);
    live.soon();
  }
  const byId = h("input", {
    placeholder: "Open by request_id",
    "aria-label": "Open by request_id",
    onkeydown: openById,
  });
  return [
    h("div.heading", {}, h("h1", {}, "Runs"), byId),
    filterForm(me, query, onchange),
    live.problem,
    list,
  ];
}

function filterForm(me, query, report) {
  const onchange = ({ target: { name, type, value } }) =>
    report({ [name]: type === "datetime-local" ? new Date(value).getTime() || "" : value.trim() });
  const text = (name, placeholder) =>
    h("input", { name, type: "search", value: query[name], placeholder, onsearch: onchange });
  const time = (name) =>
    h("input", { name, type: "datetime-local", step: 1, value: localTime(+query[name]) });
  return h(
    "div.filters",
    { role: "search", onchange },
    (me.search || query.like) && field("Similar to", text("like", "what the run was about")),
    field("Status", select(STATUSES, query.status, { name: "status" })),
    field("Tool", text("tool", "any")),
    field("Agent", text("agent", "any")),
    field("Thread", text("thread", "any")),
    field(
      "Depth",
      h("input", { name: "depth", type: "number", min: 0, value: query.depth, placeholder: "any" }),
    ),
    field("From", time("since")),
    field("Until", time("until")),
  );
}

function openById({ key, target }) {
  if (key === "Enter" && target.value) location.hash = runAddress(target.value.trim());
}

function localTime(at) {
  const local = new Date(at - new Date(at).getTimezoneOffset() * 60_000);
  return local.toJSON()?.slice(0, 19);
}

function listing({ runs, next }, filters, cursor) {
  const filtered = Object.values(filters).some(Boolean);
  const clear =
    filtered && h("a.button", { href: address("runs"), "data-key": "clear" }, "Clear filters");
  const nothing =
    filtered || cursor ? "No run matches." : "No runs yet. Those that are submitted show up here.";
  const headings = ["Status", "Run", "Steps", "Tools, or what went wrong", "Started#", "Took#"];
  return [
    runs.length ? h("div.card.runs", {}, table("Runs", headings, runs.map(row))) : empty(nothing),
    pageLinks("runs", filters, cursor, next, clear),
  ];
}

function statusOf(run) {
  if (run.ended_at && run.needs) return badge("UNKNOWN", "to settle");
  return run.undo_failed && run.ended_at ? badge("FAILED", "not undone") : runBadge(run);
}

function row(run) {
  const { request_id: id, steps } = run;
  const tally = Map.groupBy(steps, (step) => step.status);
  const tools = [...new Set(steps.map((step) => step.tool))].slice(0, 12).join(", ");
  const waiting = tally.get("WAITING")?.[0];
  const wanted = WANTED[waiting?.waits_for ?? "approval"];
  const about =
    run.error ?? (waiting ? `step ${waiting.step} (${waiting.tool}) needs ${wanted}` : tools);
  const part = ([status, those]) =>
    h("span", { "data-status": status, style: { flexGrow: those.length } });
  const counts = [...tally]
    .map(([status, those]) => `${number(those.length)} ${word(status)}`)
    .join(", ");
  const took = (run.ended_at ?? now()) - run.created_at;
  return h(
    "tr",
    {},
    h("td", {}, statusOf(run)),
    h(
      "td.id",
      {},
      h("a", { href: runAddress(id), title: id, "data-key": `run ${id}` }, visible(id)),
    ),
    h(
      "td",
      {},
      h(
        "div.tally",
        { title: counts },
        h("span.meter", {}, [...tally].map(part)),
        count(steps.length, "step"),
      ),
    ),
    h(
      "td.about",
      { title: about },
      tags(run),
      h(run.error ? "span" : "span.muted", {}, visible(about)),
    ),
    h("td.number.muted", {}, moment(run.created_at)),
    h("td.number", {}, duration(took)),
  );
}

function moveFocus(event) {
  const row = event.target.closest("tr");
  const to = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[
    event.key
  ];
  if (!to) return;
  event.preventDefault();
  to.querySelector("a").focus();
}
