// Asking for something. A native modal dialog holds the focus, and gives it back afterwards.

import { parse } from "./api.js";
import { button, field, h } from "./dom.js";

/**
 * Shows `content` as a form, and calls `act` with its fields when it is confirmed. If that
 * throws, the form stays, with the cause. Resolves once the dialog has closed.
 */
export function ask({ title, content, confirm, kind = ".primary", dismiss = "Close", act }) {
  const problem = h("p.problem", { role: "alert", hidden: true });
  let busy = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (busy || form.querySelector("[data-loading]")) return;
    busy = problem.hidden = true;
    form.ariaBusy = "true";
    try {
      await act(Object.fromEntries(new FormData(form)));
      dialog.close();
    } catch (error) {
      problem.textContent = error.message;
      problem.hidden = false;
    }
    busy = false;
    form.ariaBusy = null;
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || !act) return;
    event.preventDefault();
    form.requestSubmit();
  }

  const buttons = h(
    "div.buttons",
    {},
    dismiss && button(dismiss, () => dialog.close()),
    act && h(`button${kind}`, { type: "submit" }, confirm),
  );
  const form = h("form", { onsubmit, onkeydown }, h("h2", {}, title), content, problem, buttons);
  const dialog = h("dialog", { "aria-label": title, closedby: !dismiss && "none" }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.remove())));
}

export function typedJson(what, text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`${what} is not JSON: ${error.message}`);
  }
}

export const jsonField = (label, name, more = {}, text = "") =>
  field(label, h("textarea", { name, rows: 2, spellcheck: "false", ...more }, text));

export const radio = (name, value, label, more = {}) =>
  h("label.choice", {}, h("input", { type: "radio", name, value, ...more }), label);
