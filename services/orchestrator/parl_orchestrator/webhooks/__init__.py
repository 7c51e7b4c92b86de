"""Tells the addresses in the settings when a run needs a person.

`hook` makes one attempt and decides when to try again, and `message` signs the request. The queue
of notices is a Kafka topic in `fleet`, and a table of the SQLite file in `local`.
"""
