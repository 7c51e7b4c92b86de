"""The log, the store and the write ledger, on Kafka and Redis or on SQLite."""
