"""The part of PARL that decides. It has no I/O, no clock and no randomness.

`plan/` parses a plan as it streams, with `model_text/` for the markups that models write.
`machine/` turns each record of a run's log into commands for a host. `snapshots/` is how a run's
state is stored, and `replay` runs the machine over a log to explain what happened. `diagnosis/`
reads an outcome, and says why its run failed, waits or took so long.
"""
