"""Python functions as tools and agents.

`tool` is the tool. `signature` derives its schemas, using `annotations` and `json_schemas`.
`invocation` calls the function, in one of the `threads` if it is sync. `langchain` and
`langchain_runtime` wrap a LangChain tool as such a function. `agents/` runs an async function as an
agent.
"""
