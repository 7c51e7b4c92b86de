// Addresses inside the dashboard. All of a view's state is in the fragment, so it can be shared.

export function address(view, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value || value === 0));
  return given.size ? `#/${view}?${given}` : `#/${view}`;
}

export const runAddress = (id, step) => address("run", { id, step });

export function here() {
  const [, view, query] = location.hash.match(/^#\/(\w+)(?:\?(.*))?$/s) ?? [];
  return { view: view ?? "runs", query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Changes the address without opening the view anew. */
export const remember = (fragment) => history.replaceState(null, "", fragment);
