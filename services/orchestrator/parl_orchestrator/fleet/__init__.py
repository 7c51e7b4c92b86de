"""The host on Kafka: Faust for membership, and a changelog of its own for state."""
