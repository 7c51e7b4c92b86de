// A run as the page needs it: its steps in order with their edges, and its critical path.

import { callsOf, greatest, inDoubt, isOpen, itemsOf, phasesOf } from "./phases.js";

/** What only a run's events tell. */
export class Story {
  seen = 0;
  ended = false;
  approvals = new Map();
  ends = new Map(); // When the orchestrator heard that each step had ended.
  replans = [];
  turns = [];
  text = "";

  add({ seq, at, kind, step, status, text, withdrawn, waits_for }) {
    this.seen = seq + 1;
    if (kind === "step") {
      const approval = this.approvals.get(step);
      const wait = waits_for === "answer" ? "question" : waits_for;
      if (status === "WAITING") this.approvals.set(step, { from: at, kind: wait });
      else if (approval) approval.to ??= at;
      if (!isOpen({ status }) && !this.ends.has(step)) this.ends.set(step, at);
    } else if (kind === "text") this.text += text;
    else if (kind === "replan") this.replans.push(at);
    else if (kind === "turn") this.turns.push(at);
    else if (kind === "end") this.ended = true;
    else if (kind === "restart") {
      this.text = "";
      for (const number of withdrawn ?? [])
        for (const map of [this.approvals, this.ends]) map.delete(number);
    }
  }
}

export function modelOf(run, story, now) {
  const nodes = linked(run);
  const began = run.created_at;
  const latest = (list, time) =>
    list.reduce((most, item) => Math.max(most, time(item) ?? 0), began);
  const known = latest(nodes, ({ step }) =>
    Math.max(step.planned_at ?? 0, step.queued_at ?? 0, step.ended_at ?? 0),
  );
  const ended = run.ended_at ?? Math.max(now, known + 1);

  for (const node of nodes) {
    const { step } = node;
    const approval = story.approvals.get(node.number);
    node.end = Math.min(isOpen(step) ? ended : (step.ended_at ?? ended), ended);
    const ready = latest(node.sources, (source) => source.end);
    node.phases = phasesOf(step, {
      ready,
      end: node.end,
      approval,
      heldUntil: heldUntil(node, story, approval),
    });
    node.worked =
      step.attempts > 0 ||
      approval !== undefined ||
      step.children.some((child) => child.attempts > 0);
    node.took = node.worked
      ? node.end - (node.phases.find(({ kind }) => kind !== "inputs")?.from ?? node.end)
      : null;
    node.doubtful = callsOf(step).some(inDoubt);
  }
  const model = {
    run,
    story,
    nodes,
    began,
    ended,
    byNumber: new Map(nodes.map((node) => [node.number, node])),
  };
  findPrompts(model);
  model.path = criticalPath(model);
  for (const node of model.path) node.critical = true;
  model.spent = account(model);
  return model;
}

const HOP_MS = 50; // A nested call has no events, so this stands for its result's way to the log.

/** A step goes out the moment that its last source is heard of, unless it waits for the plan's end. */
function heldUntil({ step, sources, end }, story, approval) {
  const call = itemsOf(step)[0] ?? step;
  if (!call.args) return 0;
  const sent =
    approval?.from ??
    call.history?.[0].queued_at ??
    call.queued_at ??
    (call.attempts || step.status === "SUCCESS" ? 0 : end);
  const heard = [
    step.planned_at,
    ...sources.map(({ number }) => story.ends.get(number) ?? Infinity),
    ...step.children.filter((child) => child.nested).map((child) => child.ended_at + HOP_MS),
  ];
  return heard.every((at) => at < sent) ? sent : 0;
}

/** Sources come before their dependents. Numbers are only labels, and needn't be in that order. */
function linked(run) {
  const byNumber = new Map();
  for (const [number, step] of Object.entries(run.steps)) {
    byNumber.set(+number, { number: +number, step, sources: [], dependents: [] });
  }
  const planned = [...byNumber.values()].sort((a, b) => a.step.planned_at - b.step.planned_at);
  for (const node of planned) {
    const numbers = new Set([...(node.step.needs ?? []), ...(node.step.follows ?? [])]);
    node.sources = [...numbers].map((number) => byNumber.get(number)).filter(Boolean);
    for (const source of node.sources) source.dependents.push(node);
  }
  const ordered = new Set();
  for (const stack = planned.reverse(); stack.length;) {
    const missing = stack.at(-1).sources.filter((source) => !ordered.has(source));
    if (missing.length) stack.push(...missing.reverse());
    else ordered.add(stack.pop());
  }
  return [...ordered].map((node, index) => Object.assign(node, { index }));
}

/** An agent, or the joiner, plans a step only after a result. That step is this one's `prompt`. */
function findPrompts({ run, story, nodes }) {
  const heard = (node) => story.ends.get(node.number) ?? node.end;
  const askedAt = ({ step }) =>
    run.agent ? step.planned_at : story.replans.findLast((at) => at <= step.planned_at);
  const done = nodes.filter(({ step }) => !isOpen(step)).sort((a, b) => heard(a) - heard(b));
  let next = 0;
  for (const [asked, those] of Map.groupBy(nodes, askedAt)) {
    if (asked === undefined) continue;
    while (done[next]?.index < those[0].index && heard(done[next]) <= asked) next++;
    const prompt = done[next - 1];
    for (const node of those) if (prompt?.index < node.index) node.prompt = prompt;
  }
}

/** From the step that ended last, back through whatever each one waited for longest. */
function criticalPath({ nodes }) {
  // Of those that end together: one that waits for a person, or else the later in the plan.
  const lateness = ({ end, index, step }) =>
    end + (step.status === "WAITING" ? 0.5 : index / (2 * nodes.length));
  const path = [];
  for (
    let node = greatest(
      nodes.filter(({ worked }) => worked),
      lateness,
    );
    node;
  ) {
    path.push(node);
    const source = greatest(node.sources, lateness);
    node = source?.end >= node.step.planned_at ? source : node.prompt;
  }
  return path.reverse();
}

/** Every millisecond of the run, put down to one phase of one step, or of the run itself. */
function account({ run, nodes, path, began, ended }) {
  const spent = [];
  let at = began;
  function reach(to, kind, node, tool) {
    if (to > at) spent.push({ kind, node, tool, from: at, to: (at = to) });
  }
  for (const node of path) {
    reach(node.step.planned_at, "plan");
    for (const { kind, to, tool = node.step.tool } of node.phases) {
      if (kind === "held") reach(to, "plan");
      else if (kind === "inputs" || kind === "engine") reach(to, "engine");
      else reach(to, kind, node, tool);
    }
  }
  const lastLine = greatest(nodes, ({ step }) => step.planned_at)?.step.planned_at;
  reach(Math.min(lastLine ?? ended, ended), "plan");
  const undid = nodes.some(({ step }) => callsOf(step).some((call) => call.status === "UNDONE"));
  const held = nodes.some((node) => node.end === ended && node.phases.at(-1)?.kind === "held");
  reach(ended, undid ? "undo" : held ? "plan" : run.question || run.agent ? "answer" : "engine");
  return spent;
}
