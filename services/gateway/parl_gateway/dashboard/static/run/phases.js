// The names of what a step or a run can be doing. The gateway's diagnosis says which, and when.

import { h } from "../dom.js";

export const PHASES = {
  thread: "waiting for earlier turns",
  plan: "planning",
  inputs: "waiting for inputs",
  held: "held until the plan ended",
  approval: "waiting for approval",
  question: "waiting for an answer",
  settlement: "waiting to be settled",
  message: "waiting for a message",
  blocked: "waiting for code that fits",
  queue: "queued",
  run: "running",
  open: "queued or running",
  failed: "failed attempts",
  lost: "lost with its executor",
  backoff: "backing off",
  answer: "answering",
  undo: "undoing",
  outage: "outage",
  engine: "in the engine",
};

export const swatch = (kind, text = PHASES[kind]) =>
  h("span", {}, h("i", { "data-phase": kind }), text);
