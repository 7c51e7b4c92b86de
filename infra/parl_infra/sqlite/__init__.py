"""An embedded engine's storage, in one SQLite file that several processes may share.

`database` owns the file and its transactions. `run_log`, `store`, `threads`, `quotas` and
`deliveries` are the tables' users. `owners` tells which of the sharing processes are alive.
"""
