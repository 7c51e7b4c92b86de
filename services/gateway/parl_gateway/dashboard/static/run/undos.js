// What becomes of a live run's writes if it fails or is cancelled.

import { get, runPath } from "../api.js";
import { fill, h } from "../dom.js";
import { block, clip, visible } from "../format.js";

/**
 * `when` begins the list's heading. Until the list is there, its dialog can't be confirmed.
 * `confirm(send)` calls `send` with the list's hash, and draws the list afresh after a refusal.
 */
export function undoList({ request_id: id }, when) {
  const list = h("div.stack", {}, h("p.muted", {}, "Listing its writes…"));
  const part = (label, writes) =>
    writes.length > 0 && block(label, writes.map((write) => line(write, id)).join("\n"));
  // A run that keeps writing would outrun every list, and must still be possible to stop.
  const anyway = h("input", { type: "checkbox" });
  const waiver = h("label.choice", { hidden: true }, anyway, "Even if it has made other writes");
  let hash;

  async function draw() {
    list.setAttribute("data-loading", "true");
    try {
      const found = await get(`${runPath(id)}/writes`);
      const [undone, kept] = [true, false].map((has) =>
        found.writes.filter(({ undo }) => undo.length > 0 === has),
      );
      fill(
        list,
        part(`${when}, these are undone`, undone) || h("p", {}, "Nothing would be undone."),
        part("These have no undo, and stay", kept),
      );
      if (hash && hash !== found.hash) waiver.hidden = false;
      hash = found.hash;
    } catch (error) {
      fill(list, h("p.problem", {}, `Can't list what would be undone: ${error.message}`));
      [hash, waiver.hidden] = [undefined, false];
    }
    list.removeAttribute("data-loading");
  }

  async function confirm(send) {
    try {
      if (!hash && !anyway.checked) throw new Error("nothing was done, as no writes were listed");
      await send(anyway.checked ? undefined : hash);
    } catch (error) {
      await draw();
      throw error;
    }
  }

  draw();
  return { content: [list, waiver], confirm };
}

function line({ request_id, step, tool, args, undo, above }, own) {
  const name = step === null ? "a replaced plan" : `step ${step}`;
  const where = request_id === own ? name : `${name} of run ${request_id}`;
  const by = undo.length ? `, by ${undo.join(", ")}` : "";
  const unless = by && above ? ", if that run fails too" : "";
  return visible(`${where}: ${tool} ${clip(JSON.stringify(args), 120)}${by}${unless}`);
}
