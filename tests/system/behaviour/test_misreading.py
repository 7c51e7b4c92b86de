"""No draft is run, no call is lost, and a wrong plan writes nothing. The model is scripted."""

import pytest
from pydantic import BaseModel

import parl
from parl.testing import Finish, ToolCall
from tests.harness.hosts import EmbeddedHost, embedded_only

PLAN = '1. book("loft")\n2. join()'
DRAFT = PLAN.replace("loft", "draft")


class Guest(BaseModel):
    room: str


class Booking(BaseModel):
    suite: str


@pytest.fixture
def booked(app):
    booked = []

    @app.tool(idempotent=True)
    async def guest() -> Guest:
        return Guest(room="attic")

    @app.tool(idempotent=False)
    async def book(room: str, guests: list[str] | None = None) -> Booking:
        booked.append(room if guests is None else (room, guests))
        return Booking(suite="royal")

    return booked


@pytest.fixture
def ask(app, booked, model):
    async def ask(*replies, host=None, **settings):
        model.scripts += replies
        host = host or EmbeddedHost(":memory:")
        async with host.serve(app, **model.settings, **settings) as client:
            return await client.run("Book a room")

    return ask


def told(model, request):
    return model.requests[request]["messages"][-1]["content"]


@embedded_only
async def test_reasoning_and_markup_are_read_and_a_wrong_field_is_repaired_before_any_write(
    host, ask, booked, model
):
    outcome = await ask(
        f"[THINK]\n{DRAFT}\n[/THINK]\n1. guest()\n2. book($1.room)\n3. book($1.suite)",
        ["<tho", f"ught>{DRAFT}</thou", "ght>1. guest()\n2、book($1.room)"],
        "<tool_call><function=book><parameter=room>101</parameter></function></tool_call>",
        '[TOOL_CALLS]book[ARGS]{"room": "loft", "guests": "[\\"Ida\\"]"}',
        ["[THI", "NK]Hm.[/THINK]Booked."],
        host=host,
    )
    assert (outcome.answer, booked) == ("Booked.", ["attic", "101", ("loft", ["Ida"])])
    assert "line 7: $1 has no field suite (it has room); step 2 has that field" in told(model, 1)


@pytest.mark.parametrize(
    "reply",
    [
        f"<ponder>\n{DRAFT}\n</ponder>\n{PLAN}",
        [f"Let me see.\n{DRAFT}\nOr perhaps", Finish("length")],
        '1. book("draft")\nThen I will book("b") too.',
    ],
    ids=["unknown markers", "cut in its reasoning", "a call in prose"],
)
async def test_a_doubtful_reply_writes_nothing_and_is_repaired(ask, booked, reply):
    outcome = await ask(reply, PLAN, "Booked.")
    assert (outcome.answer, booked) == ("Booked.", ["loft"])
    assert outcome.notes[0].startswith("sent back to the model")


@pytest.mark.parametrize("spelling", ["numbered", "native"])
async def test_a_call_that_is_never_made_never_ends_as_success(ask, booked, model, spelling):
    model.responder = lambda request: 'Sure, I will book(room="loft") for you.'
    outcome = await ask(model_spelling=spelling)
    assert (outcome.status, booked) == ("FAILED", []) and "a call to book" in outcome.error


@pytest.mark.parametrize(
    "answer",
    ['2. book("b")', 'Now this: [TOOL_CALLS]book[ARGS]{"room": "b"}', ["Now.", ToolCall("book")]],
)
async def test_an_answer_with_a_call_in_it_goes_back(ask, booked, answer):
    done = 'I made book("loft") and book(room="b"). Ask again for another book(room).'
    outcome = await ask(PLAN, answer, 'Replan: one more\n2. book("b")', done)
    assert (outcome.answer, booked) == (done, ["loft", "b"])


async def test_a_given_plan_with_a_wrong_field_fails_with_no_write(app, booked):
    async with parl.connect(app, data_dir=":memory:") as client:
        outcome = await client.run(plan="1. guest()\n2. book($1.room)\n3. book($1.suite)")
    assert (outcome.status, booked) == ("FAILED", []) and outcome.error.startswith("line 3: $1 has")
