// The dialogs that stop a run, settle what it left in doubt, and run the rest of it.

import { ask, jsonField, radio, typedJson } from "../dialog.js";
import { field, h } from "../dom.js";
import { block, json } from "../format.js";
import { runAddress } from "../links.js";
import { callIn, callsOf } from "./calls.js";
import { undoList } from "./undos.js";

export function cancel(run, send) {
  const undos = undoList(run, "Then");
  ask({
    title: "Cancel this run?",
    content: [
      h("p", {}, "No more steps start, and writes that have begun will finish."),
      undos.content,
    ],
    confirm: "Cancel run",
    dismiss: "Let it run",
    kind: ".danger",
    act: () => undos.confirm((writes_hash) => send("cancel", { writes_hash })),
  });
}

export function settle(run, send, finding) {
  const { code, step, item, superseded } = finding;
  const call = callIn(run, finding);
  const isUndo = code === "undo_in_doubt";
  const isOneOfMany = !superseded && callsOf(run.steps[step]).length > 1;
  const which = `${superseded ? "call" : "step"} ${step}${isOneOfMany ? `, item ${item}` : ""}`;
  const tool = call.fallback ?? call.tool;
  const [stands, gone] = isUndo
    ? ["The undo did not happen: the write still stands", "The undo happened: the write is gone"]
    : ["It happened", "It did not happen"];
  const result = jsonField(
    "Its result, as JSON, for what comes after it. Type null if it has none",
    "output",
  );
  function choose(applied) {
    result.hidden = !applied || isUndo || call.output !== null;
    result.lastChild.required = !result.hidden;
  }
  choose(false);
  ask({
    title: `Settle ${isUndo ? "the undo of " : ""}${which} (${tool})`,
    content: [
      h(
        "p",
        {},
        isUndo
          ? `${tool} did happen. Find out whether ${call.undo.tools.join(", ")} then undid it. `
          : `Find out whether the write itself, ${tool}, happened. `,
        run.ended_at
          ? "Recording that calls no tool, and can't be changed."
          : "The run then goes on, and tries the call again if it did not happen.",
      ),
      block(`${tool} was called with`, json(call.args)),
      h(
        "div.choices",
        { role: "radiogroup", "aria-label": "What happened" },
        radio("applied", "yes", stands, { required: true, onchange: () => choose(true) }),
        radio("applied", "no", gone, { onchange: () => choose(false) }),
      ),
      result,
      field("Note", h("input", { name: "note", autocomplete: "off" })),
    ],
    confirm: "Settle",
    act: ({ applied, output, note }) =>
      send(`steps/${step}/settle`, {
        applied: applied === "yes",
        item,
        superseded: Boolean(superseded),
        attempts: call.attempts,
        call_id: call.call_id,
        note,
        output: result.hidden ? undefined : typedJson("the result", output),
      }),
  });
}

export function rerun(run, send) {
  const again = Object.entries(run.steps)
    .filter(
      ([, step]) => step.status !== "SUCCESS" || callsOf(step).some((c) => c.status === "UNDONE"),
    )
    .map(
      ([number, step]) =>
        `${number}. ${step.tool}${step.status === "UNDONE" ? ", which was undone" : ""}`,
    );
  ask({
    title: "Run the rest?",
    content: [
      h(
        "p",
        {},
        "A new run goes on from the first step that did not succeed. It reuses the results before " +
          "that step, and never repeats a write that stands.",
      ),
      again.length > 0 && block("Steps to run", again.join("\n")),
    ],
    confirm: "Run the rest",
    act: async () => (location.hash = runAddress((await send("rerun")).request_id)),
  });
}
