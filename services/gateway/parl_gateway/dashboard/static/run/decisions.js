// The dialogs for a step that waits. Each request names the state that its dialog showed.

import { newKey } from "../api.js";
import { ask, jsonField, radio, typedJson } from "../dialog.js";
import { field, h } from "../dom.js";
import { block, editable, json, visible } from "../format.js";
import { callIn, itemsOf } from "./calls.js";
import { undoList } from "./undos.js";

export function approve(run, send, { step: number }) {
  const step = run.steps[number];
  const items = itemsOf(step);
  const args = items.length ? items.map((item) => item.args) : step.args;
  const shown = block("It will be called with", json(args));
  const changing = h(
    "details",
    { ontoggle: () => (shown.hidden = changing.open) },
    h("summary", {}, "Change the arguments"),
    jsonField("The arguments to call it with", "args", { rows: 8 }, editable(args)),
  );
  ask({
    title: `Approve step ${number} (${step.tool})?`,
    content: [step.error && h("p", {}, `Note: ${visible(step.error)}.`), shown, changing],
    confirm: "Approve",
    act(form) {
      const typed = changing.open ? typedJson("the arguments", form.args) : args;
      const changes = changesTo(args, typed, run.sensitive);
      return send(`steps/${number}/approve`, {
        tool: step.tool,
        args_hash: step.hash,
        args: changes,
      });
    },
  });
}

/** Only what differs is sent, so a masked argument that is left alone keeps its real value. */
function changesTo(args, typed, hasSecrets) {
  if (Array.isArray(args)) {
    if (!Array.isArray(typed) || typed.length !== args.length)
      throw new Error(`the arguments must stay a list of ${args.length}, one for each item`);
    return args.map((one, index) => changesTo(one, typed[index], hasSecrets));
  }
  if (typed?.constructor !== Object) throw new Error("a call's arguments must be a JSON object");
  const gone = Object.keys(args).find((name) => !Object.hasOwn(typed, name));
  if (gone) throw new Error(`${gone} can be changed, but not removed`);
  const changed = Object.entries(typed).filter(
    ([name, value]) => JSON.stringify(value) !== JSON.stringify(args[name]),
  );
  const masked = hasSecrets && changed.find(([, value]) => JSON.stringify(value).includes("***"));
  if (masked)
    throw new Error(`${masked[0]} holds a mask; type all of its value, or leave it as it was`);
  return Object.fromEntries(changed);
}

export function deny(run, send, finding) {
  const { code, step: number } = finding;
  const step = run.steps[number];
  const shown =
    code === "answer" ? { call_id: callIn(run, finding).call_id } : { args_hash: step.hash };
  const undos = undoList(run, "If the run fails");
  const verb = code === "answer" ? "Decline" : "Deny";
  const way = run.agent
    ? "its code catches the error"
    : run.question
      ? "the model finds another way"
      : "the plan has a default for it";
  ask({
    title: `${verb} step ${number} (${step.tool})?`,
    content: [
      h("p", {}, `The step fails. Unless ${way}, the run then fails too.`),
      undos.content,
      field("Reason", h("input", { name: "reason", maxlength: 500, autocomplete: "off" })),
    ],
    confirm: verb,
    kind: ".danger",
    act: ({ reason }) =>
      undos.confirm((writes_hash) =>
        send(`steps/${number}/deny`, {
          reason: reason || null,
          tool: step.tool,
          writes_hash,
          ...shown,
        }),
      ),
  });
}

export function answer(run, send, finding) {
  const { args, call_id } = callIn(run, finding);
  const { question, choices, schema } = args;
  const text = h("textarea", { name: "value", rows: 2, required: true });
  const options = choices?.map((choice) =>
    radio("value", JSON.stringify(choice), visible(JSON.stringify(choice)), { required: true }),
  );
  const isJson = choices || (schema && schema.type !== "string");
  ask({
    title: `Answer step ${finding.step}`,
    content: [
      h("p", {}, visible(question)),
      schema && block("The answer must fit", json(schema)),
      options
        ? h("div.choices", { role: "radiogroup", "aria-label": "The answer" }, options)
        : field(isJson ? "The answer, as JSON" : "The answer", text),
    ],
    confirm: "Answer",
    act: ({ value }) =>
      send(`steps/${finding.step}/respond`, {
        item: finding.item,
        call_id,
        value: isJson ? typedJson("the answer", value) : value,
      }),
  });
}

/** For a step that waits or, with no step, for the agent to receive when it next asks. */
export function sendMessage(run, send, { step }) {
  const awaited = run.steps[step]?.args.name;
  const id = newKey(); // One for the dialog, so that a second try after a lost reply counts once.
  ask({
    title: awaited
      ? `Send ${visible(awaited)} to ${run.agent.name}`
      : `Send a message to ${run.agent.name}`,
    content: [
      !awaited &&
        field("Its name", h("input", { name: "name", required: true, autocomplete: "off" })),
      jsonField("Its value, as JSON", "value", {
        rows: 4,
        required: true,
        placeholder: '{"ok": true}',
      }),
    ],
    confirm: "Send",
    act: ({ name = awaited, value }) =>
      send("messages", { name, value: typedJson("the value", value), message_id: id, step }),
  });
}
