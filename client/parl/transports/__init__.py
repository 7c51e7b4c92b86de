"""How a client reaches an engine.

`base` is the interface, which `embedded` and `fleet` implement. Both pass what they hear about runs
to `replies`, and both hold submits back through `backpressure`.
"""
