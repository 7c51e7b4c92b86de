// Values as a person reads them.

import { h } from "./dom.js";

// Each status has a shape as well as a colour.
export const GLYPHS = {
  NOT_STARTED: "○",
  WAITING: "◆",
  RUNNING: "●",
  SUCCESS: "✓",
  FAILED: "✕",
  SKIPPED: "–",
  CANCELLED: "■",
  UNDONE: "↺",
  UNKNOWN: "?",
};

export const word = (status) => status.toLowerCase().replace("_", " ");

export const glyph = (status) =>
  h("span.glyph", { "data-status": status, "aria-hidden": "true" }, GLYPHS[status]);

export const badge = (status, text = word(status)) =>
  h("span.badge", { "data-status": status }, glyph(status), text);

const ENDING = { CANCELLED: "cancelling", FAILED: "undoing" };

/** For an outcome or a summary. */
export const runBadge = ({ status, ending }) =>
  ending ? badge("UNDONE", ENDING[ending]) : badge(status);

const NUMBER = new Intl.NumberFormat("en");
export const number = (value) => NUMBER.format(value);
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export function duration(ms) {
  if (ms === undefined || ms === null) return "–";
  if (ms < 999.5) return `${ms < 10 ? +Math.max(ms, 0).toFixed(1) : Math.round(ms)} ms`;
  if (ms < 60_000) return `${+(ms / 1000).toFixed(ms < 10_000 ? 2 : 1)} s`;
  if (ms < 3_600_000) return `${+(ms / 60_000).toFixed(1)} min`;
  if (ms < 86_400_000) return `${+(ms / 3_600_000).toFixed(1)} h`;
  return `${+(ms / 86_400_000).toFixed(1)} d`;
}

const clock = (more) =>
  new Intl.DateTimeFormat(undefined, {
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
    ...more,
  });
const [MINUTE, SECOND] = [clock(), clock({ second: "2-digit" })];
const DAY = clock({ second: "2-digit", month: "short", day: "numeric" });

export const minute = (at) => MINUTE.format(at);
export const moment = (at) =>
  (new Date(at).toDateString() === new Date().toDateString() ? SECOND : DAY).format(at);

export const clip = (text, length) =>
  text.length > length ? `${text.slice(0, length - 1)}…` : text;

// Characters that hide or reorder text could make an approver misread an argument.
const INVISIBLE =
  /[\u0080-\u009f\u00ad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
const escaped = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;
export const visible = (text) => text.replace(INVISIBLE, escaped);

export const json = (value) => visible(JSON.stringify(value ?? null, null, 2));

/** The same with JSON's own escapes, so that it reads back as it was. */
export const editable = (value) =>
  JSON.stringify(value, null, 2).replace(INVISIBLE, (found) =>
    found.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`),
  );

const PAGE = 20_000; // Characters. A result may have 64 MB, which would take a minute to lay out.

/** Text in a box that scrolls, a page at a time. */
export function block(label, text) {
  const box = h("pre", { tabindex: 0, role: "group", "aria-label": label, "data-key": label });
  const more = h("button.small", { type: "button", onclick: extend });
  let shown = 0;
  function extend() {
    box.append(text.slice(shown, (shown += Math.max(shown, PAGE))));
    more.textContent = `Show more (${count(Math.max(text.length - shown, 0), "character")} left)`;
    if (shown >= text.length && more === document.activeElement) box.focus();
    more.hidden = shown >= text.length;
  }
  extend();
  return h("section.block", {}, h("h3", {}, label), box, more);
}

/** A text is shown with its line breaks; anything else as JSON. */
export const valueBlock = (label, value) =>
  block(label, typeof value === "string" && value ? visible(value) : json(value));
