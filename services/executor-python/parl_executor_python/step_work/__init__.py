"""What runs inside the steps of another framework's agent, on the process's real event loop.

`parl.integrations` runs the agent's loop, which is replayed, and asks for the steps. Here
`pydantic_ai`, `openai_agents` and `langchain` each make one model request or tool call, turn its
result into JSON, and say what a failure means for a write. `lost_calls` finds the refusals that
hide a write in doubt, and `langchain_state` logs that framework's state.
"""
