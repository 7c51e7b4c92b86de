// The calls that a step is made of.

import { word } from "../format.js";

export const itemsOf = (step) => step.children.filter((child) => !child.nested);

/** Each use of a tool, in the order in which the API counts them as items. */
export function callsOf(step) {
  const items = itemsOf(step);
  const nested = step.children.filter((child) => child.nested).flatMap(callsOf);
  return (items.length ? items : [step]).concat(nested);
}

/** The call that a finding of the diagnosis is about. */
export const callIn = (run, { step, item, superseded }) =>
  callsOf((superseded ? run.superseded : run.steps)[step])[item ?? 0];

/** A status for the colour, and a word. A write whose undo failed must not look like a success. */
export function lookOf(step) {
  const undos = callsOf(step).map((call) => call.undo?.status);
  if (undos.includes("UNKNOWN")) return ["UNKNOWN", "undo in doubt"];
  if (undos.includes("FAILED")) return ["FAILED", "not undone"];
  return undos.includes("RUNNING") ? ["UNDONE", "undoing"] : [step.status, word(step.status)];
}

/** An outcome lists attempts only once one has failed. Otherwise the call's times are its attempt's. */
export function attemptsOf(call) {
  const attempts = [...(call.history ?? [])];
  const last = attempts.at(-1);
  if (call.attempts > (last?.number ?? 0)) {
    // An executor reports when it began only together with the result.
    const open = ["WAITING", "RUNNING"].includes(call.status);
    const queued_at = call.queued_at ?? call.started_at;
    const times = last || open ? {} : { started_at: call.started_at, ended_at: call.ended_at };
    attempts.push({ number: call.attempts, queued_at, open, ...times });
  }
  return attempts;
}
