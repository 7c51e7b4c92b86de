"""Kafka, as PARL uses it.

`cluster` connects through `clients` and `security`, and creates topics as `topic_config` says.
Records are written through the `outbox`, which batches for the `producer`, and are read by the
`fetcher`. `worker` consumes a topic of work in a group, with `assignor`, `progress` and `handover`.
`catalog` mirrors the catalog topic, and `losses` counts records that the brokers lost.
"""
