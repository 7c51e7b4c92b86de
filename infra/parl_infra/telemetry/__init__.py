"""What a process reports about itself.

`metrics` are counted without any library, handed to Prometheus's by `exposition`, and served by
`probes`. `tracing` makes each `span`, and `otlp` exports it. `logs` formats and masks log lines.
`stats` shares each tool's recent health through the store. `server_errors` counts Kafka's and
Redis's faults.
"""
