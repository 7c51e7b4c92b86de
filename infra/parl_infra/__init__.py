"""PARL's storage and messaging, and the small tools that every service shares.

`ports` has the interfaces that `redis/` (a fleet) and `sqlite/` (embedded) both implement. The
write `ledger`, the `poison` detector and `quotas` are built on those. `kafka/` carries a fleet's
records, `blobs/` holds the ones too large for it, and `fleet` joins these into one process's
connection, on which `workers/` consume their topics, and `topic_copy` keeps a view of one in Redis.
`threads` waits for a turn's place, which `fleet_threads` keeps on a fleet. `similar/` indexes runs,
`latency` counts how long they took, `telemetry/` reports, and `programs/` runs other programs.
"""
