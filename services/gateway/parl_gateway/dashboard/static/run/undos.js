// What becomes of a live run's writes if it fails or is cancelled.

import { get, runPath } from "../api.js";
import { fill, h } from "../dom.js";
import { block, clip, visible } from "../format.js";
import { callsOf } from "./calls.js";

/** `when` begins each heading. Until the list is there, its dialog can't be confirmed. */
export function undoList(run, when) {
  const list = h("div.stack", { "data-loading": true }, h("p.muted", {}, "Listing its writes…"));
  const part = (label, writes) => writes.length > 0 && block(label, writes.map(line).join("\n"));
  writesAround(run)
    .then(
      (writes) => {
        const [undone, kept] = [true, false].map((has) =>
          writes.filter(({ call }) => call.undo.tools.length > 0 === has),
        );
        fill(
          list,
          part(`${when}, these are undone`, undone) ||
            h("p", {}, "So far, nothing would be undone."),
          part("These have no undo, and stay", kept),
          h(
            "p.muted",
            {},
            "A write that is made after this list was drawn is treated the same way.",
          ),
        );
      },
      (error) =>
        fill(list, h("p.problem", {}, `Can't list what would be undone: ${error.message}`)),
    )
    .then(() => list.removeAttribute("data-loading"));
  return list;
}

function line({ where, call, isAbove }) {
  const by = call.undo.tools.length ? `, by ${call.undo.tools.join(", ")}` : "";
  const unless = by && isAbove ? ", if that run fails too" : "";
  return visible(`${where}: ${call.tool} ${clip(JSON.stringify(call.args), 120)}${by}${unless}`);
}

/** A run's failure undoes its live children, and may fail the runs that it is inside. */
async function writesAround(first) {
  const [related, writes] = [new Map([[first.request_id, false]]), []];
  const relate = (id, isAbove) => !id || related.has(id) || related.set(id, isAbove);
  for (const [id, isAbove] of related) {
    const run = id === first.request_id ? first : await get(runPath(id));
    const steps = Object.entries(run.steps).map(([number, step]) => [`step ${number}`, step]);
    steps.push(...run.superseded.map((call) => ["a replaced plan", call]));
    relate(run.parent?.request_id, true);
    for (const [name, step] of steps) {
      const where = run === first ? name : `${name} of run ${id}`;
      for (const call of callsOf(step)) {
        if (["NOT_STARTED", "RUNNING", "SKIPPED"].includes(call.undo?.status))
          writes.push({ where, call, isAbove });
        if (call.status === "RUNNING") relate(call.run, isAbove);
      }
    }
  }
  return writes;
}
