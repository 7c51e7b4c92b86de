// Addresses inside the dashboard. All of a view's state is in the fragment, so it can be shared.

export function address(view, query = {}) {
  const given = new URLSearchParams(
    Object.entries(query).filter(([, value]) => value || value === 0),
  );
  return given.size ? `#/${view}?${given}` : `#/${view}`;
}

export const runAddress = (id, step) => address("run", { id, step });
export const threadAddress = (id) => address("thread", { id });

let opened;

/** The view to open now. */
export function here() {
  opened = location.hash;
  const [, view, query] = location.hash.match(/^#\/(\w+)(?:\?(.*))?$/s) ?? [];
  return { view: view ?? "runs", query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Changes the open view's address, unless the user has just left: `hashchange` comes later. */
export function remember(fragment, signal) {
  if (signal.aborted || location.hash !== opened) return;
  history.replaceState(null, "", fragment);
  opened = location.hash;
}
