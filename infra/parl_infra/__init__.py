"""PARL's storage and messaging, and the small tools that every service shares.

- `ports`: the interfaces that `redis/` (a fleet) and `sqlite/` (embedded) both implement. The write
  `ledger`, the `poison` detector, `quotas` and the ordering of `threads` are built on them.
- `fleet`: one process's connections. `kafka/` carries records, `blobs/` holds the large ones, and
  `workers/` consume topics. `topic_copy` copies a topic into Redis, as `fleet_threads` needs.
- `similar/` indexes runs, `latency` counts their durations, and `telemetry/` reports on a process.
- `outages` notes when Kafka or Redis did not answer.
- `programs/` installs and runs other programs, and `tasks` has the asyncio helpers.
"""
