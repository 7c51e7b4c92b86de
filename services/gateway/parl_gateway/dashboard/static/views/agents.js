// The agents that are deployed, and each version's share of the requests.

import { get, post } from "../api.js";
import { ask } from "../dialog.js";
import { button, empty, h, refill, table } from "../dom.js";
import { address } from "../links.js";
import { keepCurrent } from "../live.js";

export function agentsView({ me, signal }) {
  const list = h("div.stack");
  const live = keepCurrent(signal, 3000, async () => {
    const { agents } = await get("agents", signal);
    refill(
      list,
      agents.length ? agents.map(card) : empty("No agent is deployed. See @app.agent, or parl deploy"),
    );
  });

  const rollBack = (name) =>
    ask({
      title: `Roll back ${name}?`,
      content: h(
        "p",
        {},
        "This ends its canary or, with none, goes back to the version before. Runs in flight finish on their own version.",
      ),
      confirm: "Roll back",
      kind: ".danger",
      act: () => post(`agents/${encodeURIComponent(name)}/rollback`).then(live.soon),
    });

  const card = ({ name, versions }) =>
    h(
      "section.card",
      { "aria-label": name },
      h(
        "header",
        {},
        h("h2", {}, name),
        h(
          "a.button.small",
          { href: address("runs", { agent: name }), "data-key": `runs ${name}` },
          "Its runs",
        ),
        me.may("deploy") &&
          versions.length > 1 &&
          button("Roll back", () => rollBack(name), ".small", { "data-key": `back ${name}` }),
      ),
      table(
        `Versions of ${name}`,
        ["Version", "Requests", "SDK", "Module", "Description"],
        versions.toReversed().map(row),
      ),
    );

  return [h("h1", {}, "Agents"), live.problem, list];
}

function row({ version, weight, sdk, module, description }) {
  const share = h(
    "span.meter",
    {},
    h("span", { "data-status": "RUNNING", style: { width: `${weight}%` } }),
  );
  return h(
    "tr",
    {},
    h("td", {}, h("span.name", {}, version)),
    h("td", {}, h("div.tally", {}, share, weight ? `${weight}%` : "only if pinned")),
    h("td", {}, sdk),
    h("td", {}, h("code", { title: module }, module.slice(0, 12))),
    h("td.about.muted", { title: description }, description),
  );
}
