// A thread as a conversation: each turn's question, calls and answer, with a link to its run.

import { get, threadPath } from "../api.js";
import { empty, h, refill } from "../dom.js";
import { badge, clip, count, glyph, json, moment, visible } from "../format.js";
import { address, runAddress } from "../links.js";
import { keepCurrent } from "../live.js";

const [PAGE, CALLS] = [50, 8];

export function threadView({ query: { id = "", before }, signal }) {
  const list = h("div.stack.thread");
  const link = (text, query) =>
    h("a.button", { href: address("thread", { id, ...query }), "data-key": text }, text);
  const live = keepCurrent(signal, 2000, async () => {
    const { turns } = await get(threadPath(id), signal, { limit: PAGE + 1, before });
    const [shown, isFirstDraw] = [turns.slice(-PAGE), !list.hasChildNodes()];
    refill(
      list,
      turns.length > PAGE && link("Earlier turns", { before: shown[0].request_id }),
      shown.length ? shown.map(turn) : empty("This thread has no turns."),
      before && link("Latest turns"),
    );
    if (isFirstDraw) list.lastChild.scrollIntoView({ block: "nearest" });
  });
  const runs = h("a", { href: address("runs", { thread: id }) }, "Its runs");
  return [h("div.heading", {}, h("h1", {}, `Thread ${visible(id)}`), runs), live.problem, list];
}

const text = (value) => (typeof value === "string" ? visible(value) : json(value));

function turn({
  request_id: id,
  status,
  question,
  agent,
  answer,
  error,
  calls,
  calls_left_out,
  created_at,
}) {
  const more = Math.max(calls.length - CALLS, 0) + calls_left_out;
  const call = ({ step, tool, status, args }) =>
    h(
      "li",
      {},
      glyph(status),
      h(
        "a",
        { href: runAddress(id, step || undefined) },
        h("code", {}, visible(clip(`${tool} ${JSON.stringify(args)}`, 120))),
      ),
    );
  return h(
    "article",
    { "aria-label": `Turn ${id}`, "data-key": id },
    h(
      "p.said",
      {},
      agent && h("span.tag", {}, agent),
      question ? text(question) : h("i", {}, "A plan"),
    ),
    h(
      "div.card.padded.stack",
      {},
      calls.length > 0 &&
        h(
          "ul",
          {},
          calls.slice(0, CALLS).map(call),
          more > 0 && h("li.muted", {}, count(more, "more call")),
        ),
      answer !== null && h("p", {}, text(answer)),
      error && h("p.bad", {}, visible(error)),
      h(
        "footer",
        {},
        badge(status),
        h("span.muted", {}, created_at && moment(created_at)),
        h("a", { href: runAddress(id), title: id }, "Open its run"),
      ),
    ),
  );
}
