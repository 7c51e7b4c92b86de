"""PARL under load: latency, overload, cost, spreading the work, and a soak."""
