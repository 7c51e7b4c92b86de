// Approving, denying, answering, cancelling and settling. Each shows what it acts on first.

import { post, runPath } from "../api.js";
import { ask, radio, typedJson } from "../dialog.js";
import { button, field, h } from "../dom.js";
import { block, json, visible } from "../format.js";
import { awaitsApproval, awaitsSettlement, callsOf, inDoubt, itemsOf } from "./phases.js";

export class Actions {
  /** `changed` is called after each one. */
  constructor(me, id, changed) {
    Object.assign(this, { me, id, changed });
  }

  #send(path, body) {
    // A refusal means that the run has moved on, so it is loaded anew then too.
    return post(`${runPath(this.id)}/${path}`, body).finally(this.changed);
  }

  /** Looked up when pressed: an unchanged button outlives the outcome that it was made from. */
  #button(text, kind, act, allowed = this.me.may("approve")) {
    return button(
      text,
      act,
      kind,
      allowed ? {} : { disabled: true, title: "Your token lacks the scope for this" },
    );
  }

  forStep({ number, step, doubtful }) {
    if (awaitsApproval(step)) {
      return [
        this.#button("Approve", ".primary", () => this.#approve(number)),
        this.#button("Deny", "", () => this.#deny(number)),
      ];
    }
    if (step.waits_for === "answer") {
      const allowed = this.me.may("approve") || this.me.may("submit");
      return this.#button("Answer", ".primary", () => this.#respond(number), allowed);
    }
    return (
      (callsOf(step).some(awaitsSettlement) || (doubtful && this.run.ended_at)) &&
      this.#button("Settle", ".primary", () => this.#settle(number, false))
    );
  }

  forSuperseded(index) {
    return (
      this.run.ended_at &&
      this.#button(`Settle call ${index}`, ".primary", () => this.#settle(index, true))
    );
  }

  forRun() {
    const allowed = this.me.may("approve") || this.me.may("submit");
    return (
      !this.run.ended_at && this.#button("Cancel run", ".danger", () => this.#cancel(), allowed)
    );
  }

  /** The hash is of the arguments in this dialog, whatever the step has by the time it is sent. */
  #approve(number) {
    const step = this.run.steps[number];
    const items = itemsOf(step);
    ask({
      title: `Approve step ${number} (${step.tool})?`,
      content: block(
        "It will be called with",
        json(items.length ? items.map((item) => item.args) : step.args),
      ),
      confirm: "Approve",
      act: () => this.#send(`steps/${number}/approve`, { args_hash: step.hash }),
    });
  }

  #deny(number) {
    ask({
      title: `Deny step ${number} (${this.run.steps[number].tool})?`,
      content: [
        h("p", {}, "It fails without running, and the rest of the plan goes on."),
        field("Reason", h("input", { name: "reason", maxlength: 500, autocomplete: "off" })),
      ],
      confirm: "Deny",
      kind: ".danger",
      act: ({ reason }) => this.#send(`steps/${number}/deny`, reason ? { reason } : {}),
    });
  }

  /** One question at a time: the first of the step's that waits. */
  #respond(number) {
    const calls = callsOf(this.run.steps[number]);
    const item = calls.findIndex((call) => call.waits_for);
    const { question, choices, schema } = calls[item].args;
    const text = h("textarea", { name: "value", rows: 2, required: true });
    const options = choices?.map((choice) =>
      radio("value", JSON.stringify(choice), visible(JSON.stringify(choice)), { required: true }),
    );
    const isJson = choices || (schema && schema.type !== "string");
    ask({
      title: `Answer step ${number}`,
      content: [
        h("p", {}, visible(question)),
        schema && block("The answer must fit", json(schema)),
        options
          ? h("div.choices", { role: "radiogroup", "aria-label": "The answer" }, options)
          : field(isJson ? "The answer, as JSON" : "The answer", text),
      ],
      confirm: "Answer",
      act: ({ value }) =>
        this.#send(`steps/${number}/respond`, {
          item,
          value: isJson ? typedJson("the answer", value) : value,
        }),
    });
  }

  #cancel() {
    ask({
      title: "Cancel this run?",
      content: h(
        "p",
        {},
        "Writes that have begun will finish, and then the steps that have an undo are undone.",
      ),
      confirm: "Cancel run",
      dismiss: "Let it run",
      kind: ".danger",
      act: () => this.#send("cancel"),
    });
  }

  /** One call at a time: the first of the step's that is in doubt. */
  #settle(number, superseded) {
    const calls = callsOf((superseded ? this.run.superseded : this.run.steps)[number]);
    const item = calls.findIndex(this.run.ended_at ? inDoubt : awaitsSettlement);
    const which = `${superseded ? "call" : "step"} ${number}${calls.length > 1 ? `, item ${item}` : ""}`;
    ask({
      title: `Settle ${which} (${calls[item].tool})`,
      content: [
        h(
          "p",
          {},
          "Look in the system that the tool writes to, and record what you find. ",
          this.run.ended_at
            ? "This calls no tool, and can't be changed."
            : "The run then goes on, and tries the call again if it did not happen.",
        ),
        block("It was called with", json(calls[item].args)),
        h(
          "div.choices",
          { role: "radiogroup", "aria-label": "What happened" },
          radio("applied", "yes", "It happened", { required: true }),
          radio("applied", "no", "It did not happen"),
        ),
        field(
          "Its result as JSON, if it happened (optional)",
          h("textarea", { name: "output", rows: 2, spellcheck: "false" }),
        ),
        field("Note", h("input", { name: "note", autocomplete: "off" })),
      ],
      confirm: "Settle",
      act: ({ applied, output, note }) =>
        this.#send(`steps/${number}/settle`, {
          applied: applied === "yes",
          item,
          superseded,
          note,
          output: applied === "yes" && output.trim() ? typedJson("the result", output) : undefined,
        }),
    });
  }
}
