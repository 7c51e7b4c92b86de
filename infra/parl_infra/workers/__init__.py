"""Consuming a topic of work as one of a group, as executors, planners and webhooks do.

`worker` runs records concurrently. `progress` commits those that finish out of order, and
`handover` tells a partition's next owner what a stopping worker is still running.

`membership` removes a dead process from its group at once, the orchestrators' group included. It
learns of the death from `roster`.
"""
