"""Python functions as tools and agents.

`tool` is the tool. `signature` derives its schemas, using `annotations` and `json_schemas`.
`invocation` calls the function, in one of the `threads` if it is sync. `langchain`,
`openai_agents` and `pydantic_ai` wrap those frameworks' tools as such functions, with `contexts`
and `langchain_runtime`. `agents/` runs an async function as an agent.
"""
