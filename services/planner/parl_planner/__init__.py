"""The planner: prompts the model and publishes its tokens as they stream.

`planner` serves one request, and `service` feeds it from Kafka. It builds `prompts` (from a
`toolset`, `results` and `examples`) and a `grammar`, and `model` sends them to the `endpoint`.
If the tools are too many, `shortlist` picks some with `tool_search`.
`begun_streams` saves the model call of a redelivered request that its run would ignore.
`replies` turns the response into tokens: `reasoning_filter` and `joiner` read an answer, and
`native` reads a provider's tool calls, whose definitions `provider_schemas` adapts.
"""
