// The buttons that act on a run. Each opens a dialog, which shows what it acts on.

import { post, runPath } from "../api.js";
import { button } from "../dom.js";
import { answer, approve, deny, sendMessage } from "./decisions.js";
import { cancel, rerun, settle } from "./recovery.js";

const [APPROVER, ANYONE] = [["approve"], ["approve", "submit"]];
const SETTLE = ["Settle", ".primary", settle, APPROVER];
const CANCEL = ["Cancel run", ".danger", cancel, ANYONE];
const SEND = ["Send message", "", sendMessage, APPROVER];
const RERUN = ["Run the rest", ".primary", rerun, APPROVER];

// By a finding's code. These are offered while the run is live.
const WHILE_LIVE = {
  approval: [
    ["Approve", ".primary", approve, APPROVER],
    ["Deny", "", deny, APPROVER],
  ],
  answer: [
    ["Answer", ".primary", answer, ANYONE],
    ["Decline", "", deny, APPROVER],
  ],
  message: [["Send", ".primary", sendMessage, APPROVER]],
  settlement: [SETTLE],
  blocked: [CANCEL],
};
const DOUBTS = ["write_in_doubt", "undo_in_doubt", "result_lost"];

export const isDoubt = ({ code }) => DOUBTS.includes(code);

export class Actions {
  run; // As it was last loaded.

  /** `changed` is called after each action. */
  constructor(me, id, changed) {
    this.me = me;
    // A refusal means that the run has moved on, so it is loaded anew then too.
    this.send = (path, body) => post(`${runPath(id)}/${path}`, body).finally(changed);
  }

  /** The run is looked up at the press: an unchanged button outlives the run's state. */
  #button([text, kind, open, scopes], finding = {}) {
    const key = [text, finding.code, finding.step, finding.item, finding.superseded].join(" ");
    const barred = !scopes.some(this.me.may);
    return button(text, () => open(this.run, this.send, finding), kind, {
      "data-key": key,
      disabled: barred,
      title: barred && "Your token lacks the scope for this",
    });
  }

  forFinding(finding) {
    const offers = this.run.ended_at ? isDoubt(finding) && [SETTLE] : WHILE_LIVE[finding.code];
    return (offers || []).map((offer) => this.#button(offer, finding));
  }

  forRun(findings) {
    const { run } = this;
    if (!run.ended_at) {
      const offers = [run.agent && !run.ending && SEND, run.ending !== "CANCELLED" && CANCEL];
      return offers.filter(Boolean).map((offer) => this.#button(offer));
    }
    const isOver =
      run.status === "SUCCESS" || run.rerun || run.parent || run.error_code === "bad_plan";
    const hasSteps = Object.keys(run.steps).length > 0;
    return hasSteps && !isOver && !findings.some(isDoubt) && this.#button(RERUN);
  }
}
