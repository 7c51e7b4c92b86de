// Keeping a view current, for as long as it is open and its tab can be seen.

import { h } from "./dom.js";

/** Resolves after `ms`, or as soon as one of the signals is aborted. */
export function pause(ms, ...signals) {
  const over = AbortSignal.any(signals);
  return new Promise((resolve) => {
    // The timer also keeps `over` from being collected while only its listener refers to it.
    const timer = setTimeout(() => resolve(over), over.aborted ? 0 : ms);
    over.addEventListener("abort", () => resolve(clearTimeout(timer)));
  });
}

export async function seen(signal) {
  while (document.hidden && !signal.aborted) {
    await new Promise((resolve) =>
      document.addEventListener("visibilitychange", resolve, { once: true }),
    );
  }
}

/**
 * Calls `load` again and again; it may return how many ms to wait in place of `everyMs`.
 * Gives an element that says when the view is out of date, and `soon`, which cuts a wait short.
 */
export function keepCurrent(signal, everyMs, load) {
  const problem = h("p.problem", { role: "alert", hidden: true });
  let hurry;
  (async () => {
    while (!signal.aborted) {
      hurry = new AbortController();
      const began = performance.now();
      let waitMs = everyMs;
      try {
        waitMs = (await load()) ?? everyMs;
        problem.hidden = true;
      } catch (error) {
        if (signal.aborted) return;
        if (error.status === undefined) reportError(error);
        const text = `Can't load this: ${error.message}. Trying again…`;
        if (problem.textContent !== text) problem.textContent = text;
        problem.hidden = false;
      }
      // However large the run or slow the gateway, loading takes at most a third of the time.
      await pause(Math.ceil(Math.max(150, 2 * (performance.now() - began))), signal);
      await pause(waitMs, signal, hurry.signal);
      await seen(signal);
    }
  })();
  return { problem, soon: () => hurry.abort() };
}
