"""A fleet's shared state, on Redis.

`store` is the connection and the `Store` port, and `cluster` adapts it to a Redis Cluster.
`pipelines` makes its busiest round trips, and `generations` detects lost data. `views`, `quotas`
and `reply_channels` use the store. `stored_outcomes` is the format of an outcome's view.
"""

# With these settings, Redis loses no entry of the ledger.
REDIS_DURABILITY = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
