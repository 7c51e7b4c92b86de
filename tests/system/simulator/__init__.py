"""A deterministic simulator: the real host, machine, executor and ledger, on a virtual clock.

`world` has the clock, the processes and the dice. `hosts`, `executors`, `log` and `store` are the
adapters that put the real code into it, and inject its faults. `graphs`, `streams`, `person` and
`outside` play the model, the approver and the tools' systems. `checkers` judges each seed, against
`sequential`. `plants` breaks the real code on purpose, to show that the checkers can tell.
A quarter of the seeds run an app agent in place of a plan; `agents` has what they add.
"""
