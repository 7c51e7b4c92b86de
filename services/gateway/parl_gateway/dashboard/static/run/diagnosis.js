// One line on why a run is stuck, failed or took as long as it did.

import { clip, count, duration, visible } from "../format.js";
import { awaitsApproval, awaitsSettlement, callsOf, greatest, inDoubt } from "./phases.js";

const named = (node, tool = node.step.tool) => `step ${node.number} (${tool})`;
const sentence = (text) => text[0].toUpperCase() + text.slice(1);
const brief = (error) =>
  clip(
    visible(error ?? "")
      .trim()
      .split("\n")[0],
    220,
  );
const others = (those, text) =>
  those.length > 1 ? ` ${count(those.length - 1, "other step")} ${text}.` : "";

export const total = (phases) => phases.reduce((sum, { from, to }) => sum + to - from, 0);

/** Gives the text, the status whose colour it has, and the step to look at. */
export function diagnose(model) {
  const { run, nodes, began, ended } = model;
  const having = (status) => nodes.filter(({ step }) => step.status === status);
  const verdict = (status, text, node) => ({ status, text: sentence(text), node });

  const doubtful = nodes.filter((node) => node.doubtful);
  if (doubtful.length) {
    const [node] = doubtful;
    const call = callsOf(node.step).find(inDoubt);
    const what =
      call.status === "UNKNOWN"
        ? "may or may not have happened"
        : "happened, but gave no usable result";
    return verdict(
      "UNKNOWN",
      `${named(node, call.tool)} ${what}: ${brief(call.error)}.${others(doubtful, "must be settled too")}`,
      node,
    );
  }
  const stray = run.superseded.find(inDoubt);
  if (stray)
    return verdict(
      "UNKNOWN",
      `a replaced plan's call to ${stray.tool} is in doubt: ${brief(stray.error)}`,
    );

  const isSettled = (call) => typeof call.settled === "string";
  const settled = run.revision > 0 && nodes.find(({ step }) => callsOf(step).some(isSettled));
  if (settled) {
    const call = callsOf(settled.step).find(isSettled);
    const found = call.status === "SUCCESS" ? "happened" : "did not happen";
    return verdict(
      run.status,
      `${named(settled, call.tool)} was in doubt, and is settled: it ${found}.`,
      settled,
    );
  }

  if (run.status === "WAITING" && run.error) return verdict("WAITING", `${visible(run.error)}.`);
  const waiting = nodes.filter(({ step }) => awaitsApproval(step));
  if (waiting.length) {
    const [node] = waiting;
    const wait = node.took ? `has waited ${duration(node.took)}` : "is waiting";
    return verdict(
      "WAITING",
      `${named(node)} ${wait} for approval.${others(waiting, "must be approved too")}`,
      node,
    );
  }

  const asking = nodes.find(({ step }) => step.waits_for === "answer");
  if (asking) {
    const { question } = callsOf(asking.step).find((call) => call.waits_for).args;
    return verdict("WAITING", `step ${asking.number} asks: ${brief(question)}`, asking);
  }

  const parked = nodes.find(({ step }) => callsOf(step).some(awaitsSettlement));
  if (parked) {
    const { tool, error } = callsOf(parked.step).find(awaitsSettlement);
    const what = `${named(parked, tool)} is in doubt, and the run waits until it is settled`;
    return verdict("WAITING", `${what}: ${brief(error)}`, parked);
  }

  const [receiver] = having("WAITING");
  if (receiver) {
    const name = visible(receiver.step.args.name);
    return verdict("WAITING", `step ${receiver.number} waits for the message ${name}.`, receiver);
  }

  const took = duration(ended - began);
  const [where, slowest] = whereTimeWent(model);
  const first = greatest(having("FAILED"), (node) => -node.end);
  if (run.status === "CANCELLED")
    return verdict(run.status, `cancelled after ${took}${where}.`, slowest);
  // A run that timed out, or whose plan was wrong, did not fail because of a step that had.
  const blamed = first && (run.agent || /\bstep \d+ \(/.test(run.error));
  if (run.status === "FAILED" && !blamed) {
    return verdict(
      run.status,
      `failed after ${took}${slowest ? where : ""}: ${brief(run.error)}`,
      slowest ?? first,
    );
  }
  if (run.status === "FAILED") {
    const { attempts, error } = first.step;
    const tries = attempts > 1 ? `, after ${attempts} attempts` : "";
    return verdict(
      run.status,
      `${named(first)} failed first, ${duration(first.end - began)} in${tries}: ${brief(error)}`,
      first,
    );
  }
  const despite = first ? ` ${sentence(named(first))} failed along the way.` : "";
  return verdict(
    run.status,
    `${run.ended_at ? "took" : "running for"} ${took}${where}.${despite}`,
    slowest,
  );
}

/** The largest share of the critical path, with one tool's calls, and a call's retries, counted together. */
function whereTimeWent({ run, spent, began, ended }) {
  const cause = ({ kind }) => (kind === "backoff" ? "failed" : kind);
  const groups = Map.groupBy(spent, (phase) => `${cause(phase)} ${phase.tool}`);
  const largest = greatest(groups.values(), total);
  if (!largest) return [""];
  const byStep = Map.groupBy(largest, (phase) => phase.node);
  const { node, tool } = greatest(byStep.values(), total)[0];
  const who =
    byStep.size > 1
      ? `a chain of ${count(byStep.size, `${tool} step`)}`
      : node && named(node, tool);
  const how = {
    plan: run.agent ? "in the agent's turns" : "waiting for the plan",
    answer: run.agent ? "in the agent's turns" : "waiting for the model's answer",
    undo: "undoing steps",
    engine: "in the engine",
    approval: `with ${who} waiting for approval`,
    question: `with ${who} waiting for an answer`,
    settlement: `with ${who} waiting to be settled`,
    message: `with ${who} waiting for a message`,
    queue: `with ${who} queued`,
    run: `with ${who} running`,
    open: `with ${who} queued or running`,
    failed: `with ${who} failing and being retried`,
  }[cause(largest[0])];
  return [`, ${Math.round((100 * total(largest)) / (ended - began))}% of it ${how}`, node];
}
