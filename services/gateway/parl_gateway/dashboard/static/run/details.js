// One step: its arguments, result, errors, attempts, edges and children.

import { button, fill, h, table } from "../dom.js";
import {
  badge,
  block,
  clip,
  count,
  duration,
  glyph,
  json,
  valueBlock,
  visible,
  word,
} from "../format.js";
import { runAddress } from "../links.js";
import { attemptsOf, lookOf } from "./calls.js";

const PAGE = 50;
const CACHED = { fresh: "yes", stale: "yes, and stale: the tool was down" };

export function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  return (
    given.length > 0 &&
    h(
      "dl.facts",
      {},
      given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
    )
  );
}

export const runLink = (id) => id && h("a", { href: runAddress(id), "data-key": id }, visible(id));

export function stepDetails(node, model, choose, buttons) {
  const { step, number } = node;
  const outages = node.phases.filter(({ kind }) => kind === "outage");
  const links = (numbers) =>
    numbers?.length &&
    paged(numbers, 12, (one) =>
      button(`${one} ${model.byNumber.get(one)?.step.tool ?? ""}`, () => choose(one), ".link"),
    );
  return [
    h(
      "header",
      {},
      h("h2", {}, `Step ${number} `, h("code", {}, step.tool)),
      badge(node.status, node.state),
    ),
    h(
      "div.body",
      {},
      buttons.length > 0 && h("div.buttons", {}, buttons),
      callDetails(step, outages, [
        ["Planned", step.planned_at && `${duration(step.planned_at - model.began)} in`],
        ["Line", step.line],
        ["Data from", links(step.needs)],
        ["Waits for", links(step.follows)],
        ["Needed by", links(node.dependents.map((one) => one.number))],
      ]),
    ),
  ];
}

/** `outages` are those of the step's phases. */
export function callDetails(call, outages = [], more = []) {
  const hasOutput = (call.output ?? null) !== null || call.status === "SUCCESS";
  return [
    call.error &&
      h(
        "div.error",
        { "data-status": lookOf(call)[0] },
        block(call.status === "SKIPPED" ? "Why" : "Error", visible(call.error)),
      ),
    call.args && block("Arguments", json(call.args)),
    hasOutput && valueBlock("Result", call.output),
    !call.children.some((child) => !child.nested) && attempts(call, outages),
    facts([
      ...more,
      ["Lock on", call.lock],
      ["Pools", call.resources?.join(", ")],
      ["Needs healthy", call.implicit_deps?.join(", ")],
      ["Masked", call.secret?.join(", ")],
      ["From the cache", CACHED[call.cached]],
      ["Fell back to", call.fallback],
      ["Its undo", call.undo && undoText(call.undo)],
      ["Its run", runLink(call.run)],
      ["Decided by", call.decided_by && visible(call.decided_by)],
      ["Changed from", call.original_args && visible(JSON.stringify(call.original_args))],
      ["Settled", typeof call.settled === "string" && (visible(call.settled) || "with no note")],
    ]),
    call.children.length > 0 && children(call, outages),
  ];
}

function undoText({ tools, status }) {
  const state = status === "NOT_STARTED" ? "not called" : word(status);
  return tools.length ? `${tools.join(", ")}: ${state}` : "it has none";
}

function attempts(call, outages) {
  const up = (from, to) =>
    outages.reduce(
      (ms, { start, end }) => ms - Math.max(Math.min(end, to) - Math.max(start, from), 0),
      to - from,
    );
  const between = (from, to) => duration(from && to ? up(from, to) : null);
  const row = ({ number, queued_at: queued, started_at: started, ended_at: ended, error, open }) =>
    h(
      "tr",
      {},
      h("td", {}, number),
      h("td.number", {}, between(queued, started)),
      h("td.number", {}, between(started, ended)),
      h(
        error ? "td.wraps.bad" : "td.wraps.muted",
        {},
        error
          ? clip(visible(error), 300)
          : open
            ? "in flight"
            : call.undo
              ? "success"
              : word(call.status),
      ),
    );
  const rows = attemptsOf(call).map(row);
  return (
    rows.length > 0 &&
    h(
      "section.block",
      {},
      h("h3", {}, "Attempts"),
      table("Attempts", ["", "Queued#", "Ran#", "Outcome"], rows),
    )
  );
}

/** Those that need a look come first. Each is drawn only when it is opened. */
function children(step, outages) {
  const rank = ([, child]) => ({ UNKNOWN: 0, FAILED: 1 })[lookOf(child)[0]] ?? 2;
  const sorted = [...step.children.entries()].sort((a, b) => rank(a) - rank(b));
  const line = ([index, child]) => {
    const took = child.started_at && child.ended_at && duration(child.ended_at - child.started_at);
    const kind = child.made_by ? "the child run's" : "nested";
    const name = child.nested ? `${kind} ${child.tool}` : `item ${index}`;
    const [status, state] = lookOf(child);
    return foldout(
      name,
      [glyph(status), name, h("span.muted", {}, ` ${state} ${took || ""}`)],
      () => callDetails(child, outages),
    );
  };
  return h(
    "section.block",
    {},
    h("h3", {}, count(sorted.length, "call")),
    paged(sorted, PAGE, line),
  );
}

export function foldout(key, summary, content) {
  const body = h("div.body");
  const ontoggle = () => body.hasChildNodes() || fill(body, content());
  return h("details", { ontoggle }, h("summary", { "data-key": key }, summary), body);
}

function paged(list, size, draw) {
  const rest = list.slice(size);
  function more({ target }) {
    const next = paged(rest, size * 2, draw);
    target.replaceWith(...next);
    (next[0].querySelector("summary") ?? next[0]).focus();
  }
  return list
    .slice(0, size)
    .map(draw)
    .concat(rest.length ? button(`${rest.length} more…`, more, ".link") : []);
}
