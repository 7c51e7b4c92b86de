"""The gates: everything that can make a call wait, or turn it away.

`scheduler` picks the next call from each tool's queue (`queues`) when its `pools` have room.
`shares` divides a pool among executors. `locks` are on arguments' values, and kept by `leases`.
`breaker` turns calls away, and `result_bytes` bounds the size of a run's results.
"""
