"""A fleet's shared state, on Redis.

`store` is the connection and the `Store` port, and `cluster` adapts it to a Redis Cluster.
`generations` detects lost data. `views`, `quotas` and `reply_channels` use the store.
"""

# With these settings, Redis loses no entry of the ledger.
REDIS_DURABILITY = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
