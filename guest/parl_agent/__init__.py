"""The SDK for agents in Python."""
