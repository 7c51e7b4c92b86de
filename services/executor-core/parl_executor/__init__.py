"""What every kind of executor shares: gates, attempts, the ledger, breakers and the cache."""
