// All that waits for a person, with the buttons that deal with it. Or all that one agent waits for.

import { get, now, runPath } from "../api.js";
import { empty, h, refill } from "../dom.js";
import { moment, visible } from "../format.js";
import { address, runAddress } from "../links.js";
import { keepCurrent } from "../live.js";
import { findRuns, pageLinks, tags } from "../listing.js";
import { Actions, isDoubt } from "../run/actions.js";
import { callIn, itemsOf } from "../run/calls.js";
import { findingList } from "../run/summary.js";

const PAGE = 20;
const FRESH_MS = 30_000;
const WAITS = ["approval", "answer", "settlement", "blocked"];

export function waitingView({ me, query: { agent, cursor }, signal }) {
  const list = h("div.stack");
  const wanted = agent ? { agent, status: "WAITING" } : { needs_person: true };
  const codes = agent ? [...WAITS, "message"] : WAITS;
  let entries = new Map(); // By request_id. An entry outlives a poll, since its buttons do.

  const live = keepCurrent(signal, 2000, async () => {
    const page = await findRuns({ ...wanted, cursor, limit: PAGE }, signal);
    const loaded = await Promise.all(
      page.runs.map((summary) => load(summary).catch(unreadable(summary))),
    );
    entries = new Map(
      loaded.filter((entry) => entry.actions).map((entry) => [entry.summary.request_id, entry]),
    );
    const cards = loaded.filter(({ findings }) => findings.length).map(card);
    refill(
      list,
      cards.length
        ? cards
        : empty(agent ? "None of its runs waits." : "Nothing waits for a person."),
      pageLinks("waiting", { agent }, cursor, page.next),
    );
    return page.restMs;
  });

  /** A run is read again only once its summary has changed, or its times have grown old. */
  async function load(summary) {
    const id = summary.request_id;
    function changed() {
      entry.at = 0;
      live.soon();
    }
    const entry = entries.get(id) ?? { actions: new Actions(me, id, changed) };
    if (JSON.stringify(summary) !== JSON.stringify(entry.summary) || now() > entry.at + FRESH_MS) {
      const { run, diagnosis } = await get(`${runPath(id)}/diagnosis`, signal);
      const findings = diagnosis.findings.filter((one) => codes.includes(one.code) || isDoubt(one));
      Object.assign(entry, { summary, findings, at: now() });
      entry.actions.run = run;
    }
    return entry;
  }

  const title = agent ? `What ${visible(agent)} waits for` : "Waiting for a person";
  const all = agent && h("a", { href: address("waiting") }, "All that waits for a person");
  return [h("div.heading", {}, h("h1", {}, title), all), live.problem, list];
}

/** One run that can't be read must not hide the others. */
const unreadable = (summary) => (error) => ({
  summary,
  findings: [{ status: "UNKNOWN", text: `Can't load this run: ${error.message}.` }],
});

function card({ summary, findings, actions }) {
  const id = summary.request_id;
  const withArguments = (finding) => ({ ...finding, detail: argumentsOf(actions.run, finding) });
  return h(
    "section.card.waits",
    { "aria-label": id, "data-key": `run ${id}` },
    h(
      "header",
      {},
      h("h2", {}, h("a.name", { href: runAddress(id) }, visible(id))),
      tags(summary),
      h("span.muted", {}, `started ${moment(summary.created_at)}`),
    ),
    actions
      ? findingList(findings.map(withArguments), (finding) => actions.forFinding(finding))
      : findingList(findings, () => null),
  );
}

function argumentsOf(run, finding) {
  if (["answer", "message", "blocked"].includes(finding.code)) return null;
  const items = finding.code === "approval" ? itemsOf(run.steps[finding.step]) : [];
  return JSON.stringify(items.length ? items.map(({ args }) => args) : callIn(run, finding).args);
}
