// One run: the diagnosis, the graph, the timeline and the selected step, kept current.

import { events, get, now, runPath } from "../api.js";
import { button, fill, focusOn, h, refill } from "../dom.js";
import {
  badge,
  block,
  count,
  duration,
  glyph,
  moment,
  number,
  valueBlock,
  visible,
} from "../format.js";
import { remember, runAddress } from "../links.js";
import { keepCurrent, pause, seen } from "../live.js";
import { Actions } from "./actions.js";
import { callDetails, facts, foldout, runLink, stepDetails } from "./details.js";
import { diagnose, total } from "./diagnosis.js";
import { Graph } from "./graph.js";
import { Story, modelOf } from "./model.js";
import { PHASES, inDoubt } from "./phases.js";
import { Timeline, swatch } from "./timeline.js";

export function runView({ me, query: { id = "", step }, signal }) {
  const story = new Story();
  const actions = new Actions(me, id, () => live.soon());
  const choose = (node) => select(node.number, true);
  const [graph, timeline] = [new Graph(choose, signal), new Timeline(choose)];
  const [title, verdict, about] = [
    h("div.title"),
    h("section.card.diagnosis", { "aria-label": "Diagnosis" }),
    h("section.card"),
  ];
  const details = h("aside.card.details", { tabindex: -1, "aria-label": "Step" });
  const columns = h(
    "div.columns",
    { onkeydown },
    h("div.stack", {}, graph.element, timeline.element),
    details,
    about,
  );
  const page = h("div.stack", { hidden: true }, title, verdict, columns);
  const drawn = new Map(); // What each panel shows. It is left alone until that changes.
  let picked = step === undefined ? undefined : +step; // Until the user picks one, it is the diagnosis's.
  let model, current, cameFrom, remembering;

  const live = keepCurrent(signal, 1000, async () => {
    const first = !actions.run;
    actions.run = await get(runPath(id), signal);
    if (first)
      follow(id, story, signal, () => (actions.run.ended_at ? story.ended && draw() : live.soon()));
    draw();
    // Only settling changes a run that has ended.
    return actions.run.ended_at
      ? model.nodes.some((node) => node.doubtful)
        ? 5000
        : 600_000
      : undefined;
  });

  function draw() {
    model = modelOf(actions.run, story, now());
    const diagnosis = diagnose(model);
    const wanted =
      model.byNumber.get(picked) ?? diagnosis.node ?? model.path.at(-1) ?? model.nodes[0];
    page.hidden = false;
    columns.classList.toggle("stepless", !wanted);
    refill(title, heading(model, actions));
    verdict.dataset.status = diagnosis.status;
    refill(verdict, summary(model, diagnosis, actions, jump));
    const { steps, ...rest } = model.run;
    redraw(about, [rest, story.text], () => aboutRun(model, actions));
    graph.show(model, wanted);
    timeline.show(model, wanted);
    if (wanted?.number !== current) select(wanted?.number);
    else drawDetails();
  }

  function redraw(panel, source, content) {
    const text = JSON.stringify(source);
    if (drawn.get(panel) === text) return;
    drawn.set(panel, text);
    const focused = panel.contains(document.activeElement) && document.activeElement.dataset.key;
    const opened = new Set(
      [...panel.querySelectorAll("[open] > summary")].map((one) => one.dataset.key),
    );
    fill(panel, content());
    for (const one of panel.querySelectorAll("summary"))
      if (opened.has(one.dataset.key)) one.parentNode.open = true;
    if (focused) focusOn(panel, focused);
  }

  function drawDetails() {
    const node = model.byNumber.get(current);
    if (!node) return;
    const source = [current, node.step, node.dependents.length, model.run.ended_at];
    redraw(details, source, () => stepDetails(node, model, jump, actions.forStep(node)));
  }

  function select(number, byUser) {
    current = number;
    if (byUser) {
      picked = number;
      // Browsers refuse changes of address that come as fast as a key repeats.
      clearTimeout(remembering);
      remembering = setTimeout(() => remember(runAddress(id, number), signal), 300);
    }
    for (const view of [graph, timeline]) view.select(model.byNumber.get(number));
    drawDetails();
  }

  function jump(number) {
    select(number, true);
    details.focus();
  }

  function onkeydown({ key, target }) {
    if (key === "Enter" && (target === graph.view || target === timeline.view)) {
      cameFrom = target;
      details.focus();
    } else if (key === "Escape" && details.contains(target)) (cameFrom ?? timeline.view).focus();
  }

  return [live.problem, page];
}

/** A hidden tab hangs up, since a browser allows a host only six connections. */
async function follow(id, story, signal, told) {
  while (!story.ended && !signal.aborted) {
    await seen(signal);
    const hidden = new AbortController();
    const until = AbortSignal.any([signal, hidden.signal]);
    document.addEventListener("visibilitychange", () => hidden.abort(), { signal: until });
    try {
      for await (const batch of events(id, story.seen, until)) {
        for (const event of batch) story.add(event);
        told();
      }
    } catch {
      // It resumes from where it was. Meanwhile the page polls, and reports what is wrong.
    }
    hidden.abort();
    await pause(2000, signal);
  }
}

function heading({ run, nodes }, actions) {
  const figures = [
    `started ${moment(run.created_at)}`,
    count(nodes.length, "step"),
    `depth ${number(run.depth)}`,
    run.agent && `agent ${run.agent.name} ${run.agent.version}`,
  ];
  return [
    h("h1", { title: run.request_id }, visible(run.request_id)),
    badge(run.status),
    h("span.muted", {}, figures.filter(Boolean).join(" · ")),
    actions.forRun(),
  ];
}

function summary({ spent, began, ended }, { status, text, node }, actions, jump) {
  const byKind = Map.groupBy(spent, ({ kind }) => kind);
  const shares = Object.keys(PHASES)
    .filter((kind) => byKind.has(kind))
    .map((kind) => [kind, total(byKind.get(kind))]);
  const notable = shares.filter(([, ms]) => ms >= (ended - began) / 200);
  const buttons =
    node &&
    h(
      "div.buttons",
      { "data-key": `for ${node.number}` },
      actions.forStep(node) || button(`Step ${node.number}`, () => jump(node.number)),
    );
  return [
    h("div.line", {}, glyph(status), h("p", {}, text), buttons),
    h(
      "div.shares",
      { "aria-hidden": "true" },
      notable.map(([kind, ms]) => h("i", { "data-phase": kind, style: { flexGrow: ms } })),
    ),
    h(
      "div.legend",
      {},
      h("span", {}, "Critical path:"),
      notable.map(([kind, ms]) => swatch(kind, `${PHASES[kind]} ${duration(ms)}`)),
    ),
  ];
}

function aboutRun({ run, story }, actions) {
  const { usage, agent } = run;
  const superseded = run.superseded.map((call, index) => [
    foldout(`call ${index}`, [glyph(call.status), `call ${index}, ${call.tool}`], () =>
      callDetails(call),
    ),
    inDoubt(call) && actions.forSuperseded(index),
  ]);
  return [
    h("header", {}, h("h2", {}, "Request and answer")),
    h(
      "div.body",
      {},
      run.error &&
        h("div.error", { "data-status": run.status }, block("The run's error", visible(run.error))),
      run.question && valueBlock("Question", run.question),
      run.status === "SUCCESS" || run.answer != null
        ? valueBlock("Answer", run.answer)
        : !run.ended_at && story.text && valueBlock("Answer so far", story.text),
      run.notes.length > 0 && valueBlock("Notes", run.notes.join("\n")),
      run.plan && valueBlock("Plan", run.plan),
      agent?.log && valueBlock("What the agent printed", agent.log),
      superseded.length > 0 &&
        h("section.block", {}, h("h3", {}, "Writes of a plan that was replaced"), superseded),
      facts([
        [
          "Model",
          usage.model_calls &&
            `${count(usage.model_calls, "call")}, ${number(usage.prompt_tokens)} tokens in, ${number(usage.completion_tokens)} out`,
        ],
        [
          "Agent's memory",
          agent?.memory_bytes && `${(agent.memory_bytes / 2 ** 20).toFixed(1)} MB`,
        ],
        ["Inside run", runLink(run.parent?.request_id)],
        ["Trace", run.traceparent?.split("-")[1]],
        [
          "Secrets",
          run.sensitive && "masked, together with the plan and the question, which may hold them",
        ],
      ]),
    ),
  ];
}
