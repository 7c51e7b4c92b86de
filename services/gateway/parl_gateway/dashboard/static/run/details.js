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
import { attemptsOf, inDoubt } from "./phases.js";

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
  const links = (numbers) =>
    numbers?.length &&
    paged(numbers, 12, (one) =>
      button(`${one} ${model.byNumber.get(one)?.step.tool ?? ""}`, () => choose(one), ".link"),
    );
  return [
    h("header", {}, h("h2", {}, `Step ${number} `, h("code", {}, step.tool)), badge(step.status)),
    h(
      "div.body",
      {},
      buttons && h("div.buttons", {}, buttons),
      callDetails(step, [
        ["Planned", step.planned_at && `${duration(step.planned_at - model.began)} in`],
        ["Data from", links(step.needs)],
        ["Waits for", links(step.follows)],
        ["Needed by", links(node.dependents.map((one) => one.number))],
      ]),
    ),
  ];
}

export function callDetails(call, more = []) {
  const hasOutput = (call.output ?? null) !== null || call.status === "SUCCESS";
  return [
    call.error &&
      h(
        "div.error",
        { "data-status": call.status },
        block(call.status === "SKIPPED" ? "Why" : "Error", visible(call.error)),
      ),
    call.args && block("Arguments", json(call.args)),
    hasOutput && valueBlock("Result", call.output),
    !call.children.some((child) => !child.nested) && attempts(call),
    facts([
      ...more,
      ["Lock on", call.lock],
      ["Pools", call.resources?.join(", ")],
      ["Needs healthy", call.implicit_deps?.join(", ")],
      ["Masked", call.secret?.join(", ")],
      ["From the cache", CACHED[call.cached]],
      ["Fell back to", call.fallback],
      ["Its run", runLink(call.run)],
      ["Decided by", call.decided_by && visible(call.decided_by)],
      ["Changed from", call.original_args && visible(JSON.stringify(call.original_args))],
      ["Settled", typeof call.settled === "string" && (visible(call.settled) || "with no note")],
    ]),
    call.children.length > 0 && children(call),
  ];
}

function attempts(call) {
  const between = (from, to) => duration(from && to ? to - from : null);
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
        error ? clip(visible(error), 300) : open ? "in flight" : word(call.status),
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
function children(step) {
  const rank = ([, child]) => (inDoubt(child) ? 0 : child.status === "FAILED" ? 1 : 2);
  const sorted = [...step.children.entries()].sort((a, b) => rank(a) - rank(b));
  const line = ([index, child]) => {
    const took = child.started_at && child.ended_at && duration(child.ended_at - child.started_at);
    const name = child.nested ? `nested ${child.tool}` : `item ${index}`;
    return foldout(
      name,
      [glyph(child.status), name, h("span.muted", {}, ` ${word(child.status)} ${took || ""}`)],
      () => callDetails(child),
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
