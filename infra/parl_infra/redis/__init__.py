"""The store on Redis."""

# With these settings, Redis loses no entry of the ledger.
REDIS_DURABILITY = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
