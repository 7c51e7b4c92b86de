"""Kafka, as PARL uses it.

`cluster` connects through `clients` and `security`, and creates topics as `topic_config` says.
Records are written through the `outbox`, which batches for the `producer`, and are read by the
`fetcher`. `assignor` shares out a group's partitions, and `catalog` mirrors the catalog topic.
"""
