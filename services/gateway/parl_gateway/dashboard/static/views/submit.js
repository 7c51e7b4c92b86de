// The box for a new run: a plan in steps or in Python, a question or an agent's intent.

import { get, newKey, post } from "../api.js";
import { ask, radio, typedJson } from "../dialog.js";
import { field, fill, h } from "../dom.js";
import { runAddress } from "../links.js";

const EXAMPLES = {
  plan: '1. weather(city="Oslo")\n2. finish($1.temp)',
  code: 'temps = [weather(city).temp for city in ("Oslo", "Rome")]\nfinish(max(temps))',
  question: "Is it colder in Oslo or Rome?",
  agent: '{"city": "Oslo"}',
};
const LABELS = {
  plan: "The plan",
  code: "The program",
  question: "The question",
  agent: "The intent, as JSON",
};

let draft; // Kept, so that a plan that failed can be mended.

export const forgetDraft = () => (draft = undefined);

export function openSubmit(me) {
  if (draft?.tenant !== me.tenant)
    draft = {
      tenant: me.tenant,
      kind: me.model ? "question" : "plan",
      texts: {},
      agent: "",
      keys: new Map(),
    };
  const own = draft;
  const oninput = () => (own.texts[own.kind] = text.value);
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
    h("select", { name: "agent", onchange: () => (own.agent = agents.value) }),
    h("p.muted.clamped"),
  ];
  const agentField = field("Which agent", agents);

  function choose(kind) {
    own.kind = kind;
    box.firstChild.textContent = LABELS[kind];
    Object.assign(text, { value: own.texts[kind] ?? "", placeholder: EXAMPLES[kind] });
    agentField.hidden = kind !== "agent";
    agents.required = tools.hidden = kind === "agent";
  }

  /** Only the user picks an agent. If that one has gone, none is picked in its place. */
  function offerAgents(names) {
    const option = (name) =>
      h("option", { value: name, selected: name === own.agent }, name || "Choose one");
    fill(agents, ["", ...names].map(option));
  }

  const choice = (value, label, disabled) =>
    radio("kind", value, label, {
      checked: value === own.kind,
      disabled,
      onchange: () => choose(value),
    });
  choose(own.kind);
  offerAgents(own.agent ? [own.agent] : []);
  // These are only hints, and a token may submit without being allowed to read.
  const names = (list) => list.map(({ name }) => name).sort();
  get("tools").then(
    (found) => fill(tools, `Tools: ${names(found.tools).join(", ") || "none"}`),
    () => {},
  );
  get("agents").then(
    (found) => offerAgents(names(found.agents)),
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
        choice("code", "Python"),
        choice("agent", "Agent"),
      ),
      agentField,
      box,
      tools,
    ],
    confirm: "Submit",
    async act(form) {
      const body =
        own.kind === "agent"
          ? { agent: form.agent, intent: typedJson("the intent", text.value) }
          : { [own.kind]: text.value };
      // Until a request has had its reply, it keeps its key: it may have started a run.
      const request = JSON.stringify(body);
      if (!own.keys.has(request)) own.keys.set(request, newKey());
      const { request_id } = await post("runs", body, { "Idempotency-Key": own.keys.get(request) });
      own.keys.delete(request);
      location.hash = runAddress(request_id);
    },
  });
}
