"""Intents for the probe agents."""


def do(what, **fields):
    return {"do": what, **fields}


def call(tool, **args):
    return do("call", tool=tool, args=args)


def script(*steps):
    return do("script", steps=list(steps))


def together(*steps):
    return do("all", steps=list(steps))


def child(intent, name="probe"):
    return do("agent", name=name, intent=intent)
