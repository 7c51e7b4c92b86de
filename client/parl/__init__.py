"""PARL runs an AI agent's tool calls as a streamed, durable graph."""
