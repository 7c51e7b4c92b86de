"""The orchestrator on Kafka.

`service` joins the group through `faust_app`, and makes an `assignment` after each rebalance. That
restores each `partition` from the `changelog`, feeds its records (`reading`) to a host with these
`adapters`, and writes `checkpoints`. `recorder` copies outcomes into Redis. For rarer events,
`lost_work` fails the runs whose records Kafka has lost, `extra_partitions` forwards records from
partitions that somebody added, and `growing` is `parl grow`.
"""
