// The box for a new run: a plan, a question or an agent's intent.

import { get, post } from "../api.js";
import { ask, radio, typedJson } from "../dialog.js";
import { field, fill, h } from "../dom.js";
import { runAddress } from "../links.js";

const EXAMPLES = {
  plan: '1. weather(city="Oslo")\n2. finish($1.temp)',
  question: "Is it colder in Oslo or Rome?",
  agent: '{"city": "Oslo"}',
};
const LABELS = { plan: "The plan", question: "The question", agent: "The intent, as JSON" };
const drafts = { plan: "", question: "", agent: "" }; // So that a plan that failed can be mended.
let kind;

export function openSubmit(me) {
  kind ??= me.model ? "question" : "plan";
  const oninput = () => (drafts[kind] = text.value);
  const text = h("textarea", {
    name: "text",
    rows: 9,
    required: true,
    autofocus: true,
    spellcheck: "false",
    oninput,
  });
  const [box, agents, tools] = [
    field("", text),
    h("select", { name: "agent" }),
    h("p.muted.clamped"),
  ];
  const agentField = field("Which agent", agents);

  function choose(chosen) {
    kind = chosen;
    box.firstChild.textContent = LABELS[kind];
    Object.assign(text, { value: drafts[kind], placeholder: EXAMPLES[kind] });
    agentField.hidden = kind !== "agent";
    agents.required = tools.hidden = kind === "agent";
  }

  const choice = (value, label, disabled) =>
    radio("kind", value, label, {
      checked: value === kind,
      disabled,
      onchange: () => choose(value),
    });
  choose(kind);
  // These are only hints, and a token may submit without being allowed to read.
  const names = (list) => list.map(({ name }) => name);
  get("tools").then(
    (found) => fill(tools, `Tools: ${names(found.tools).join(", ") || "none"}`),
    () => {},
  );
  get("agents").then(
    (found) =>
      fill(
        agents,
        names(found.agents).map((name) => h("option", {}, name)),
      ),
    () => {},
  );

  ask({
    title: "New run",
    content: [
      h(
        "div.choices",
        { role: "radiogroup", "aria-label": "Kind of run" },
        choice("question", me.model ? "Question" : "Question (no model is set)", !me.model),
        choice("plan", "Plan"),
        choice("agent", "Agent"),
      ),
      agentField,
      box,
      tools,
    ],
    confirm: "Submit",
    async act(form) {
      const body =
        kind === "agent"
          ? { agent: form.agent, intent: typedJson("the intent", text.value) }
          : { [kind]: text.value };
      location.hash = runAddress((await post("runs", body)).request_id);
    },
  });
}
