// What the views that list runs share.

import { get } from "./api.js";
import { h } from "./dom.js";
import { clip, visible } from "./format.js";
import { address, threadAddress } from "./links.js";

/**
 * The first page that has a match. The gateway reads only so many runs for one request, so this
 * may take many. `restMs` is then how long to wait before searching again.
 */
export async function findRuns(query, signal, searching = () => {}) {
  const began = performance.now();
  let page = await get("runs", signal, query);
  if (page.runs.length || !page.next) return page;
  while (!page.runs.length && page.next && searching() !== false)
    page = await get("runs", signal, { ...query, cursor: page.next });
  return { ...page, restMs: Math.max(5000, 20 * (performance.now() - began)) };
}

export function pageLinks(view, query, cursor, next, ...others) {
  const link = (text, to) => h("a.button", { href: address(view, to), "data-key": text }, text);
  return h(
    "div.buttons",
    {},
    others,
    cursor && link("Newest", query),
    next && link("Older", { ...query, cursor: next }),
  );
}

export const tags = ({ agent, version, parent, thread }) => [
  agent && h("span.tag", {}, `${agent} ${version}`),
  parent && h("span.tag", {}, `inside ${visible(clip(parent, 14))}`),
  thread && h("a.tag", { href: threadAddress(thread) }, `thread ${visible(clip(thread, 20))}`),
];
