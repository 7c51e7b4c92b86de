// A run and its diagnosis, joined for the page: its steps in order, with their edges and phases.

import { lookOf } from "./calls.js";

export function modelOf({ run, diagnosis }) {
  const byNumber = new Map();
  for (const { step: number, phases, took_ms, prompt } of diagnosis.steps) {
    const step = run.steps[number];
    const numbers = new Set([...(step.needs ?? []), ...(step.follows ?? [])]);
    const [status, state] = lookOf(step);
    const node = { number, step, status, state, phases, took: took_ms, dependents: [] };
    node.index = byNumber.size;
    node.prompt = byNumber.get(prompt);
    node.sources = [...numbers].map((one) => byNumber.get(one)).filter(Boolean);
    for (const source of node.sources) source.dependents.push(node);
    byNumber.set(number, node);
  }
  const path = diagnosis.path.map((number) => byNumber.get(number));
  for (const node of path) node.critical = true;
  const { findings, spent, turns, replans, until: ended } = diagnosis;
  const [nodes, began] = [[...byNumber.values()], run.created_at];
  return { run, nodes, byNumber, path, findings, spent, turns, replans, began, ended };
}
