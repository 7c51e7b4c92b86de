"""Keeps the index of similar runs current: each run at its end, and meanwhile every minute."""
