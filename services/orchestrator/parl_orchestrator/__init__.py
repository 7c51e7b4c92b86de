"""The orchestrator: it runs the machine, and carries out the machine's commands.

`host` is the one class that does so, through the interfaces in `ports`. `fleet/` has their adapters
for Kafka and Redis, with the partitions and checkpoints around them. `parl_embedded` has those for
SQLite, and the simulator has its own. `dormant_runs` keeps the runs that only wait, as snapshots.
`forecast`, `metrics` and `spans` watch runs and change none.
`webhooks/` tells people of runs that need them, and `indexing/` feeds the index of similar runs.
"""
