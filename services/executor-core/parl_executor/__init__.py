"""What every kind of executor shares: attempts, time-outs, locks and the ledger."""
