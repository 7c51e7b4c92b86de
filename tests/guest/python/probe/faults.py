"""Ways to use up time, memory and stack."""

HELD = []


def spin():
    while True:
        pass


def bomb():
    """Fills memory to the last few bytes, so that nothing is left to report the fault with."""
    chain = [None]
    HELD.append(chain)
    size = 1 << 20
    while size > 1:
        try:
            chain[0] = (chain[0], bytes(size))
        except MemoryError:
            size //= 2
    while True:
        chain[0] = (chain[0],)


def hold(size):
    HELD.append(b"\1" * size)


def recurse(depth):
    return recurse(depth + 1) + 1
