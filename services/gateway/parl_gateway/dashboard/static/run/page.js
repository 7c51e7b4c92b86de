// One run: the diagnosis, the graph, the timeline and the selected step, kept current.

import { events, get, runPath } from "../api.js";
import { button, fill, focusOn, h, refill } from "../dom.js";
import { block, count, glyph, moment, number, runBadge, valueBlock, visible } from "../format.js";
import { remember, runAddress, threadAddress } from "../links.js";
import { keepCurrent, pause, seen } from "../live.js";
import { Actions } from "./actions.js";
import { callDetails, facts, foldout, runLink, stepDetails } from "./details.js";
import { Graph } from "./graph.js";
import { modelOf } from "./model.js";
import { Source, hasSource } from "./source.js";
import { findingList, timeBar } from "./summary.js";
import { Timeline } from "./timeline.js";

export function runView({ me, query: { id = "", step }, signal }) {
  const story = { seen: 0, ended: false, text: "", log: "" }; // What only its events have.
  const actions = new Actions(me, id, () => live.soon());
  const choose = (node) => select(node.number, true);
  const views = [new Source(choose), new Graph(choose, signal), new Timeline(choose)];
  const [source, graph, timeline] = views;
  const [title, verdict, about] = [
    h("div.title"),
    h("section.card.diagnosis", { "aria-label": "Diagnosis" }),
    h("section.card"),
  ];
  const details = h("aside.card.details", { tabindex: -1, "aria-label": "Step" });
  const columns = h(
    "div.columns",
    { onkeydown },
    h("div.stack", {}, h("div.beside", {}, source.element, graph.element), timeline.element),
    details,
    about,
  );
  const page = h("div.stack", { hidden: true }, title, verdict, columns);
  const drawn = new Map(); // What each panel shows. It is left alone until that changes.
  let picked = step === undefined ? undefined : +step; // Until the user picks one, it is the diagnosis's.
  let model, current, cameFrom, remembering;

  const live = keepCurrent(signal, 1000, async () => {
    const first = !model;
    model = modelOf(await get(`${runPath(id)}/diagnosis`, signal));
    const { run } = model;
    actions.run = run;
    if (first && (!run.ended_at || run.language)) follow(id, story, signal, live.soon);
    draw();
    // Only settling and a rerun change a run that has ended.
    if (run.ended_at) return run.status === "SUCCESS" ? 600_000 : 5000;
  });

  const nodeOf = ({ step, superseded }) => (superseded ? undefined : model.byNumber.get(step));

  function buttonsFor(finding) {
    const [buttons, node] = [actions.forFinding(finding), nodeOf(finding)];
    return buttons.length
      ? buttons
      : node && button(`Step ${node.number}`, () => jump(node.number), ".small");
  }

  function draw() {
    const { findings, run } = model;
    const wanted =
      model.byNumber.get(picked) ?? nodeOf(findings[0]) ?? model.path.at(-1) ?? model.nodes[0];
    page.hidden = false;
    columns.classList.toggle("stepless", !wanted);
    refill(title, heading(model, actions));
    verdict.dataset.status = findings[0].status;
    refill(verdict, findingList(findings, buttonsFor), relatives(run), timeBar(model));
    const { steps, ...rest } = run;
    redraw(about, [rest, story.text, story.log], () => aboutRun(run, story));
    for (const view of views) view.show(model, wanted);
    if (wanted?.number !== current) select(wanted?.number);
    else drawDetails();
  }

  function redraw(panel, shown, content) {
    const text = JSON.stringify(shown);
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
    const own = model.findings.filter((finding) => nodeOf(finding) === node);
    const buttons = () => own.flatMap((finding) => actions.forFinding(finding));
    const shown = [current, node.step, node.dependents.length, model.run.ended_at];
    redraw(details, shown, () => stepDetails(node, model, jump, buttons()));
  }

  function select(number, byUser) {
    current = number;
    if (byUser) {
      picked = number;
      // Browsers refuse changes of address that come as fast as a key repeats.
      clearTimeout(remembering);
      remembering = setTimeout(() => remember(runAddress(id, number), signal), 300);
    }
    for (const view of views) view.select(model.byNumber.get(number));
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
        for (const { seq, kind, text } of batch) {
          Object.assign(story, { seen: seq + 1, ended: kind === "end" });
          if (kind === "text" || kind === "log") story[kind] += text;
          else if (kind === "restart") story.text = "";
        }
        told();
      }
    } catch {
      // It resumes from where it was. Meanwhile the page polls, and reports what is wrong.
    }
    hidden.abort();
    await pause(2000, signal);
  }
}

function heading({ run, nodes, findings }, actions) {
  const figures = [
    `started ${moment(run.created_at)}`,
    count(nodes.length, "step"),
    `depth ${number(run.depth)}`,
    run.agent && `agent ${run.agent.name} ${run.agent.version}`,
  ];
  return [
    h("h1", { title: run.request_id }, visible(run.request_id)),
    runBadge(run),
    h("span.muted", {}, figures.filter(Boolean).join(" · ")),
    run.thread && h("a", { href: threadAddress(run.thread) }, `Thread ${visible(run.thread)}`),
    h("div.buttons", {}, actions.forRun(findings)),
  ];
}

const relatives = ({ rerun, read_reruns, rerun_of }) =>
  facts([
    ["Goes on from", runLink(rerun_of)],
    ["Goes on in", runLink(rerun ?? read_reruns?.at(-1))],
  ]);

function aboutRun(run, { text: answerSoFar, log }) {
  const { usage, agent } = run;
  const superseded = run.superseded.map((call, index) =>
    foldout(`call ${index}`, [glyph(call.status), `call ${index}, ${call.tool}`], () =>
      callDetails(call),
    ),
  );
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
        : !run.ended_at && answerSoFar && valueBlock("Answer so far", answerSoFar),
      run.notes.length > 0 && valueBlock("Notes", run.notes.join("\n")),
      run.plan && !hasSource(run) && valueBlock("Plan", run.plan),
      run.language && log && valueBlock("What the program printed", log),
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
