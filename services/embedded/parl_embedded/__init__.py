"""Every service in one process, on one SQLite file that other processes may share.

`engine` builds the services, and starts and stops them in order. `orchestrator` commits records and
gives them to the host, and takes over the runs of processes that have died. `idle_runs` makes
runs dormant. `adapters` has the host's other ports, which call the executor, the planner and the
agents directly.
"""
