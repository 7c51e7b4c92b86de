// The frame of the page: signing in, the menu, the theme, and which view is open.

import { gateway, get, token } from "./api.js";
import { ask } from "./dialog.js";
import { button, field, fill, h } from "./dom.js";
import { address, here } from "./links.js";
import { keepCurrent } from "./live.js";
import { runView } from "./run/page.js";
import { agentsView } from "./views/agents.js";
import { heatmapView } from "./views/heatmap.js";
import { runsView } from "./views/runs.js";
import { forgetDraft, openSubmit } from "./views/submit.js";
import { threadView } from "./views/thread.js";
import { toolsView } from "./views/tools.js";
import { waitingView } from "./views/waiting.js";

const VIEWS = new Map([
  ["runs", ["Runs", runsView]],
  ["waiting", ["Waiting", waitingView]],
  ["tools", ["Tools", toolsView]],
  ["agents", ["Agents", agentsView]],
  ["latency", ["Latency", heatmapView]],
  ["run", ["Run", runView]],
  ["thread", ["Thread", threadView]],
]);
const UNDER_RUNS = ["run", "thread"]; // These show one thing, and are not in the menu.
const KEYS = [
  ["n", "Submit a new run"],
  ["/", "Go to the filter"],
  ["↑ ↓", "Move through runs, steps or cells"],
  ["← →", "In the graph, follow an edge"],
  ["Home, End", "The first or last step"],
  ["Enter", "Open a run, or go to a step's details"],
  ["Esc", "Go back from the details, or close a dialog"],
  ["+ − 0", "Zoom the graph in, out, or to fit"],
  ["?", "This list"],
];
const THEME = "parl.theme";

const [menu, account, main] = [
  h("nav", { "aria-label": "Views" }),
  h("div.account"),
  h("main", { tabindex: -1 }),
];
let me = null;
let open = new AbortController();

function begin() {
  open.abort();
  open = new AbortController();
  return open.signal;
}

function show() {
  if (!me) return;
  const { view: asked, query } = here();
  const name = VIEWS.has(asked) ? asked : "runs";
  const [title, view] = VIEWS.get(name);
  const isOne = UNDER_RUNS.includes(name);
  const link = ([to, [text]]) =>
    h("a", { href: address(to), "aria-current": to === (isOne ? "runs" : name) && "page" }, text);
  fill(menu, [...VIEWS].filter(([to]) => !UNDER_RUNS.includes(to)).map(link));
  document.title = `${isOne ? query.id : title} · PARL`;
  fill(main, view({ me, query, signal: begin() }));
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function enter(identity) {
  me = { ...identity, may: (scope) => identity.scopes.includes(scope) };
  fill(
    account,
    me.authenticated && h("span.muted", {}, "Tenant ", h("strong", {}, me.tenant)),
    me.authenticated && button("Sign out", signOut, ".quiet"),
    button("Keys", showKeys, ".quiet.wide-only"),
    button("Theme", switchTheme, ".quiet"),
    me.may("submit") && button("New run", () => openSubmit(me), ".primary"),
  );
  show();
}

function signOut() {
  forgetDraft();
  signIn();
}

let signingIn = false;

async function signIn(why) {
  if (signingIn) return;
  signingIn = true;
  const refused = token.get() && why;
  token.forget();
  me = null;
  begin();
  for (const part of [main, menu, account]) fill(part);
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  let identity;
  await ask({
    title: "This gateway needs a token",
    content: [
      refused && h("p", {}, `The last one was refused: ${why}`),
      field(
        "Token",
        h("input", { name: "token", type: "password", required: true, autocomplete: "off" }),
      ),
      h(
        "p.muted",
        {},
        "A JWT with your tenant and scopes. It is kept in this tab until you close it.",
      ),
    ],
    confirm: "Sign in",
    dismiss: null,
    async act(form) {
      const typed = form.token.trim().replace(/^Bearer\s+/i, "");
      if (!/^[\w.=-]+$/.test(typed)) throw new Error("that is not a JWT");
      token.set(typed);
      identity = await get("me").catch((error) => {
        token.forget();
        throw error;
      });
    },
  });
  signingIn = false;
  if (identity) enter(identity);
  else signIn();
}

function switchTheme() {
  const root = document.documentElement.dataset;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.theme = (root.theme || system) === "dark" ? "light" : "dark";
  if (root.theme === system) root.theme = ""; // It follows the system again.
  localStorage.setItem(THEME, root.theme);
}

function showKeys() {
  const rows = KEYS.map(([key, does]) => [h("dt", {}, h("kbd", {}, key)), h("dd", {}, does)]);
  ask({ title: "Keys", content: h("dl.facts", {}, rows) });
}

function onKey(event) {
  const typing = event.target.closest("input, textarea, select, dialog");
  if (!me || typing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "n" && me.may("submit")) openSubmit(me);
  else if (event.key === "/") main.querySelector("[type=search]")?.focus();
  else if (event.key === "?") showKeys();
  else return;
  event.preventDefault();
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
const brand = h(
  "a.brand",
  { href: address("runs") },
  h("img", { src: "static/icon.svg", alt: "" }),
  "PARL",
);
fill(document.body, h("header.top", {}, brand, menu, account), main);
addEventListener("hashchange", show);
addEventListener("keydown", onKey);
gateway.addEventListener("unauthorized", (event) => signIn(event.detail.message));
fill(main, keepCurrent(begin(), 2000, async () => enter(await get("me"))).problem);
