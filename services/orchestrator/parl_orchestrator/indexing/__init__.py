"""Keeps the index of similar runs current: each run at its end, and meanwhile every minute.

`live` indexes unfinished runs. Finished runs come from the outcomes topic in `fleet`, and from the
host and the SQLite file in `local`.
"""
