"""What every kind of executor shares. A kind supplies only `tool.Tool` objects.

`executor` takes each call through the gates in `limits/`, and makes the attempt with `calls/`.
`service` feeds an executor from Kafka, and `rollout` tracks the app's live versions there. `kinds`
loads each kind's tools, and `declaring/` helps a kind to read its tables in parl.toml.
`agent_instances` takes the turns of an app's agents, and `progress` logs what a tool emits.
"""
