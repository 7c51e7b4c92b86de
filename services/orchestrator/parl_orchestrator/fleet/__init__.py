"""The orchestrator on Kafka.

`service` joins the group through `faust_app`, and makes an `assignment` after each rebalance. The
assignment restores each `partition` from the `changelog`, feeds its `log_records` to a host with
these `adapters`, and writes `checkpoints`. `recorder` copies outcomes and `live_summaries` into
Redis.

For rarer events: `lost_work` fails the runs whose records Kafka has lost, `extra_partitions`
forwards records from partitions that somebody added, `repartition` is `parl grow`, and
`blob_erasure` is a step of `parl forget`.
"""
