// What a step was doing at each moment, from its planning to its end.

export const PHASES = {
  plan: "planning",
  inputs: "waiting for inputs",
  held: "held until the plan ended",
  approval: "waiting for approval",
  question: "waiting for an answer",
  settlement: "waiting to be settled",
  message: "waiting for a message",
  queue: "queued",
  run: "running",
  open: "queued or running",
  failed: "failed attempts",
  backoff: "backing off",
  answer: "answering",
  undo: "undoing",
  engine: "in the engine",
};

export const awaitsApproval = (step) => step.waits_for === "approval";
export const awaitsSettlement = (call) => call.waits_for === "settlement";

/** By a step's or an event's `waits_for`. */
export const WANTED = {
  approval: "approval",
  answer: "an answer",
  settlement: "a settlement",
  message: "a message",
};

export const isOpen = (step) => ["NOT_STARTED", "WAITING", "RUNNING"].includes(step.status);
export const itemsOf = (step) => step.children.filter((child) => !child.nested);

/** Each use of a tool, in the order in which the API counts them for settling. */
export function callsOf(step) {
  const items = itemsOf(step);
  const nested = step.children.filter((child) => child.nested).flatMap(callsOf);
  return (items.length ? items : [step]).concat(nested);
}

export const inDoubt = (call) =>
  call.status === "UNKNOWN" || (call.status === "FAILED" && call.applied);

export function greatest(list, measure) {
  let [best, most] = [undefined, -Infinity];
  for (const item of list) {
    const value = measure(item);
    if (value > most) [best, most] = [item, value];
  }
  return best;
}

/** An outcome lists attempts only once one has failed. Otherwise the call's times are its attempt's. */
export function attemptsOf(call) {
  const attempts = [...(call.history ?? [])];
  const last = attempts.at(-1);
  if (call.attempts > (last?.number ?? 0)) {
    // An executor reports when it began only together with the result.
    const open = isOpen(call);
    const queued_at = call.queued_at ?? call.started_at;
    const times = last || open ? {} : { started_at: call.started_at, ended_at: call.ended_at };
    attempts.push({ number: call.attempts, queued_at, open, ...times });
  }
  return attempts;
}

function callPhases(call, end) {
  const phases = [];
  const attempts = attemptsOf(call);
  attempts.forEach((attempt, index) => {
    const queued = attempt.queued_at;
    const [started, ended] = [attempt.started_at ?? queued, attempt.ended_at ?? end];
    const kind = attempt.open ? "open" : attempt.error ? "failed" : "run";
    phases.push({ kind: "queue", from: queued, to: started }, { kind, from: started, to: ended });
    const next = attempts[index + 1];
    if (next) {
      phases.push({
        kind: next.number > attempt.number + 1 ? "failed" : "backoff",
        from: ended,
        to: next.queued_at,
      });
    } else if (attempt.error && isOpen(call))
      phases.push({ kind: "backoff", from: ended, to: end });
  });
  return phases;
}

/**
 * In order and with no overlap. A `for` is as slow as its last item, so that one stands for it.
 * `approval` is when it waited for a person, which only the events tell.
 */
export function phasesOf(step, { ready, end, approval, heldUntil }) {
  const own =
    greatest(itemsOf(step), (item) => (isOpen(item) ? Infinity : (item.ended_at ?? 0))) ?? step;
  const nested = step.children
    .filter((child) => child.nested)
    .sort((a, b) => (a.ended_at ?? end) - (b.ended_at ?? end));
  const known = nested.flatMap((call) =>
    callPhases(call, end).map((phase) => ({ ...phase, tool: call.tool })),
  );
  if (approval) known.push({ kind: approval.kind, from: approval.from, to: approval.to ?? end });
  known.push(...callPhases(own, end));

  const phases = [];
  let at = step.planned_at ?? known[0]?.from ?? end;
  function reach(to, kind, tool) {
    const until = Math.max(at, Math.min(to, end));
    // An attempt shows however short it was.
    if (until > at || kind === "run" || kind === "failed")
      phases.push({ kind, tool, from: at, to: until });
    at = until;
  }
  function idleUntil(to) {
    reach(Math.min(ready, to), "inputs");
    if (to >= heldUntil) reach(heldUntil, "held");
    reach(to, "engine");
  }
  for (const { kind, from, to, tool } of known) {
    idleUntil(from);
    reach(to, kind, tool);
  }
  idleUntil(end);
  return phases;
}
