"""Tells the addresses in the settings when a run needs a person. Each host has its own queue."""
