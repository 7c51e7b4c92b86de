"""Time the dashboard on runs of 1,500 steps: opening one, and selecting a step."""

from statistics import median

import parl
from scripts.browsing import dashboard

app = parl.App("timing")
STEPS, REPEATS = 1500, 9

SOURCES = {
    "wide": lambda n: [1],
    "deep": lambda n: [n - 1],
    "mesh": lambda n: sorted({max(n - 30, 1), max(n - 47, 1), max(n - 61, 1)}),
}
# Each ends after a frame has been painted.
_PAINTED = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));"
_OPEN = f"""async (id) => {{
  const began = performance.now();
  location.hash = `#/run?id=${{id}}`;
  while (!document.querySelector(".rows [role=option]")) await new Promise(requestAnimationFrame);
  {_PAINTED}
  return performance.now() - began;
}}"""
_PRESS = f"""async ([view, key]) => {{
  const began = performance.now();
  document.querySelector(view).dispatchEvent(new KeyboardEvent("keydown", {{ key }}));
  {_PAINTED}
  return performance.now() - began;
}}"""


@app.tool(idempotent=True)
async def count(inputs: list[int]) -> int:
    return max(inputs, default=0) + 1


def plan_of(shape: str) -> str:
    inputs = (", ".join(f"${one}" for one in SOURCES[shape](n)) for n in range(2, STEPS + 1))
    return "\n".join(f"{n}. count([{refs}])" for n, refs in enumerate(["", *inputs], 1))


def main() -> None:
    print(f"Medians of {REPEATS}, in ms\nshape   open  select  select with all in view")
    with dashboard("scripts.time_dashboard:app", dag_max_depth=STEPS) as page:

        def select() -> float:
            keys = [("Home", "End")[n % 2] for n in range(REPEATS)]
            return float(median(page.evaluate(_PRESS, [".rows", key]) for key in keys))

        for shape in SOURCES:
            name, body = {"Idempotency-Key": shape}, {"plan": plan_of(shape)}
            outcome = page.request.post("/runs?wait=true", data=body, headers=name).json()
            assert outcome["status"] == "SUCCESS", outcome["error"]
            opened = []
            for _ in range(REPEATS):
                page.goto("/#/tools")
                page.get_by_role("table", name="Tools").wait_for()
                opened.append(page.evaluate(_OPEN, shape))
            page.wait_for_load_state("networkidle")
            near = select()
            page.evaluate(_PRESS, [".graph", "0"])
            print(f"{shape:5} {median(opened):6.0f} {near:7.0f} {select():24.0f}")


if __name__ == "__main__":
    main()
