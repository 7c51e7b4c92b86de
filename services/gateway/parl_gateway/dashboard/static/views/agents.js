// The agents that are deployed, with their schedules and each version's share of the requests.

import { get, now, post } from "../api.js";
import { ask } from "../dialog.js";
import { button, empty, h, refill, table } from "../dom.js";
import { duration, moment, runBadge } from "../format.js";
import { address, runAddress } from "../links.js";
import { keepCurrent } from "../live.js";
import { facts } from "../run/details.js";

const HEADINGS = ["Version", "Requests", "SDK", "Module", "Description"];

export function agentsView({ me, signal }) {
  const list = h("div.stack");
  const live = keepCurrent(signal, 3000, async () => {
    const { agents } = await get("agents", signal);
    refill(
      list,
      agents.length
        ? agents.map(card)
        : empty("No agent is deployed. See @app.agent, or parl deploy"),
    );
  });

  const rollBack = ({ name, revision, rollback_to: to }) =>
    ask({
      title: `Roll back ${name} to version ${to}?`,
      content: h(
        "p",
        {},
        `Version ${to} then gets all new runs. Runs in flight finish on their own version.`,
      ),
      confirm: "Roll back",
      kind: ".danger",
      act: () =>
        post(`agents/${encodeURIComponent(name)}/rollback?revision=${revision}`).finally(live.soon),
    });

  function card(agent) {
    const { name, revision, versions, schedule } = agent;
    const link = (text, view) =>
      h(
        "a.button.small",
        { href: address(view, { agent: name }), "data-key": `${view} ${name}` },
        text,
      );
    const isInApp = !versions[0].module;
    return h(
      "section.card",
      { "aria-label": name },
      h(
        "header",
        {},
        h("h2", {}, name),
        link("Its runs", "runs"),
        link("What it waits for", "waiting"),
        me.may("deploy") &&
          agent.rollback_to &&
          button("Roll back", () => rollBack(agent), ".small", {
            "data-key": `back ${name} ${revision}`,
          }),
      ),
      isInApp
        ? h(
            "div.body",
            {},
            h("p.muted", {}, versions[0].description || "It is part of the app's code."),
            schedule && ticks(schedule),
          )
        : h(
            "div.versions",
            {},
            table(`Versions of ${name}`, HEADINGS, versions.toReversed().map(row)),
          ),
    );
  }

  return [h("h1", {}, "Agents"), live.problem, list];
}

const ticks = ({ schedule, timezone, next_at, last }) =>
  facts([
    ["Schedule", [h("code", {}, schedule), ` (${timezone})`]],
    ["Next run", `${moment(next_at)}, in ${duration(next_at - now())}`],
    [
      "Last run",
      last
        ? [
            h("a", { href: runAddress(last.request_id) }, moment(last.created_at)),
            " ",
            runBadge(last),
          ]
        : "none to show",
    ],
  ]);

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
