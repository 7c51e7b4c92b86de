"""A LangGraph agent whose tool node is PARL, with a tool that was written for LangChain.

Set OPENAI_API_KEY, and OPENAI_BASE_URL and MODEL for another provider. Then:

    python -m examples.with_langgraph
"""

import asyncio
import os

from langchain_core.messages import convert_to_openai_messages
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

import parl


@tool
def weather(city: str) -> dict:
    """The current temperature in a city."""
    return {"celsius": 2 if city == "Oslo" else 14}


app = parl.App("langgraph")
app.add(weather, idempotent=True, max_qps=10)


async def main() -> None:
    async with parl.connect(app) as client:
        chat = ChatOpenAI(model=os.getenv("MODEL", "gpt-5"), streaming=True)
        model = chat.bind_tools(await client.tool_definitions())

        async def think(state: MessagesState) -> dict:
            return {"messages": [await model.ainvoke(state["messages"])]}

        async def act(state: MessagesState) -> dict:
            last = state["messages"][-1]
            calls = convert_to_openai_messages(last)
            # With the id, no write repeats if this node runs again from a checkpoint.
            return {"messages": await client.run_tool_calls(calls, request_id=last.id)}

        graph = StateGraph(MessagesState).add_node("think", think).add_node("tools", act)
        graph.add_edge(START, "think").add_edge("tools", "think")
        graph.add_conditional_edges("think", tools_condition)
        state = await graph.compile().ainvoke({"messages": ["Is it colder in Oslo or Rome?"]})
        print(state["messages"][-1].text)


asyncio.run(main())
