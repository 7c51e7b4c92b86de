// The diagnosis: what the gateway has found, and a bar of where the run's time went.

import { h } from "../dom.js";
import { clip, duration, glyph, number, visible } from "../format.js";
import { PHASES, swatch } from "./phases.js";

const SHOWN = 6;

/** `buttonsFor` gives a finding's buttons. A finding may have been given a `detail`. */
export function findingList(findings, buttonsFor) {
  const line = (finding) =>
    h(
      "li",
      {},
      glyph(finding.status),
      h(
        "p",
        {},
        visible(finding.text),
        finding.detail && h("code", {}, visible(clip(finding.detail, 300))),
      ),
      h("div.buttons", {}, buttonsFor(finding)),
    );
  const more = findings.length - SHOWN;
  return h(
    "ul.findings",
    {},
    findings.slice(0, SHOWN).map(line),
    more > 0 && h("li.muted", {}, `And ${number(more)} more.`),
  );
}

export function timeBar({ spent, began, ended }) {
  const byKind = Map.groupBy(spent, ({ kind }) => kind);
  const shares = Object.keys(PHASES)
    .filter((kind) => byKind.has(kind))
    .map((kind) => [kind, byKind.get(kind).reduce((sum, { start, end }) => sum + end - start, 0)])
    .filter(([, ms]) => ms >= (ended - began) / 200);
  return (
    shares.length > 0 && [
      h(
        "div.shares",
        { "aria-hidden": "true" },
        shares.map(([kind, ms]) => h("i", { "data-phase": kind, style: { flexGrow: ms } })),
      ),
      h(
        "div.legend",
        {},
        h("span", {}, "Critical path:"),
        shares.map(([kind, ms]) => swatch(kind, `${PHASES[kind]} ${duration(ms)}`)),
      ),
    ]
  );
}
