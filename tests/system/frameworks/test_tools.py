"""`app.add` with the tools of pydantic-ai and the OpenAI Agents SDK."""

import agents
import pydantic_ai
import pytest

import parl
from tests.harness.waiting import reaches
from tests.system.frameworks.support import Customer


def with_pydantic_ai(shop, **more):
    def refund(ctx: pydantic_ai.RunContext[Customer], cents: int = 5) -> dict:
        """Pays money back."""
        return {"said": shop.refund(ctx.deps.name, cents, pydantic_ai.ModelRetry)}

    return pydantic_ai.Tool(refund, requires_approval=bool(more))


def with_openai_agents(shop, **more):
    def refund(ctx: agents.RunContextWrapper[Customer], cents: int = 5) -> dict:
        """Pays money back."""
        return {"said": shop.refund(ctx.context.name, cents, parl.PermanentError)}

    return agents.function_tool(refund, needs_approval=bool(more))


@pytest.mark.parametrize("make", [with_pydantic_ai, with_openai_agents])
async def test_a_tool_keeps_its_schema_context_errors_and_approval(make, app, shop, tmp_path):
    app.add(make(shop), idempotent=False)
    app.add(make(shop, approval=True), name="held", idempotent=False)
    spec = app.tools()[0].spec
    assert (spec.description, list(spec.parameters["properties"])) == (
        "Pays money back.",
        ["cents"],
    )
    async with parl.connect(app, data_dir=tmp_path) as client:
        paid = await client.run(plan="1. refund()\n2. finish($1.said)", context={"name": "Ada"})
        assert paid.answer == "refunded 5", paid.error
        declined, broken = [await client.run(plan=f"1. refund({n})") for n in (-1, 13)]
        assert declined.steps[1].status == "FAILED" and "must be positive" in declined.error
        assert broken.steps[1].status == "UNKNOWN"
        await reaches(await client.submit(plan="1. held(7)"), 1, "WAITING")
    assert shop.effects == ["refund Ada 5", "refund nobody 13"]
