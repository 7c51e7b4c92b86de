"""Seeded programs, and the world that their tools read and write."""

import random
from textwrap import indent

PRELUDE = """\
a, b, c = 1, 2, 3
xs, ys = [1, 2], [5]
table = {0: [0], 1: [1]}
def counter():
    count = 0
    def bump(by):
        nonlocal count
        count += by
        return count
    return bump
bump = counter()
def f0(p): return p + 1
f1 = lambda p: get(p)["n"]
class Box:
    def __init__(self): self.kept = []
    def keep(self, p):
        self.kept.append(get(p)["n"])
        return len(self.kept)
box = Box()
"""


class World:
    """What a read gives depends on the writes so far."""

    def __init__(self, error):
        self.error, self.writes, self.reads = error, [], []

    def get(self, key: int):
        self.reads.append((len(self.writes), key))
        n = (key * 7 + sum(self.writes) + len(self.writes)) % 11
        return {"n": n, "list": [n % 3, n % 4][: n % 3], "maybe": n if n % 2 else None}

    def risky(self, key: int):
        if (n := self.get(key)["n"]) % 3 == 0:
            raise self.error("no")
        return n

    def put(self, value: int):
        self.writes.append(value)
        return len(self.writes)


class Generator:
    def __init__(self, seed, may_raise):
        self.chance, self.may_raise, self.functions = random.Random(seed), may_raise, ["f0", "f1"]

    def program(self):
        parts = [self.statement(0, "") for _ in range(self.chance.randint(3, 9))]
        return f"{PRELUDE}{''.join(parts)}finish([a, b, c, xs, ys, table, bump(0), box.kept])\n"

    def fill(self, templates, **given):
        """`#` is a number, `@` a list, `?` a test, `$` a number's variable, and `&` a list's."""
        chance, depth = self.chance, given.get("depth", 0) + 1
        parts = {
            "#": lambda: self.number(depth),
            "@": lambda: self.list(depth),
            "?": lambda: self.test(depth),
            "$": lambda: chance.choice("abc"),
            "&": lambda: chance.choice(["xs", "ys"]),
            "~": lambda: chance.choice(self.functions),
            "^": given.get("body"),
        }
        return "".join(parts[c]() if c in parts else c for c in chance.choice(templates))

    def number(self, depth):
        simple = ["$", "$", "len(&)", *map(str, range(5))]
        if depth > 2 or self.chance.random() < 0.3:
            return self.fill(simple)
        forms = ['get(#)["n"]'] * 6 + ["(# + #) % 50", "(# if ? else #)", "sum(@) % 50", "~(#)"]
        forms += ["bump(#) % 50", "max(@ + [0], key=f1)", 'len(f"{f1($)}-{~($)}")', "box.keep(#)"]
        forms += ['sum(get(i)["n"] for i in @)', '(get(#)["maybe"] or 4)', "len(table[# % 2])"]
        forms += ["next((i for i in @ if f1(i) > 4), 9)", "put(#)"]
        return self.fill(forms + ["risky(#)", "(9 // (# % 3))"] * self.may_raise, depth=depth)

    def list(self, depth):
        if depth > 2:
            return self.fill(["&[:3]", "[1, 2]"])
        forms = [
            "&[:3]",
            "[#, #]",
            'get(#)["list"]',
            '[get(i)["n"] for i in @]',
            "sorted(@, key=f1)",
        ]
        forms += ['[i for i in @ if get(i)["n"] > 3]', '[j for i in @ for j in get(i)["list"]]']
        forms += ["list(map(~, @))", "list({i: ~(i) for i in @}.values())"]
        return self.fill(forms, depth=depth)

    def test(self, depth):
        forms = ["# > 4", "# % 2", 'get(#)["maybe"] is None', "# in @", "(# > 2 and # < 8)"]
        forms += ["any(f1(i) > 6 for i in @)", 'isinstance(get(#)["maybe"], int)', "& is &"]
        return self.fill(forms, depth=depth)

    def statement(self, depth, jumps):
        forms = ["$ = #"] * 4 + ["put(#)", "$ = put(#)", "$ = ($ + #) % 50", "$ += # % 5"]
        forms += ["& = @", "& = &", "&.append(#)", "& += @", "&.extend(@)", "&.sort()", "print(#)"]
        forms += ["table[# % 2].append(#)", "table[# % 2] = &", "& = table[# % 2]", "$, $ = #, #"]
        forms += ["& = & if ? else &", "table.setdefault(# % 2, []).append(#)", "&[:1] = [#]"]
        forms += [f"if ?:\n    {jump}" for jump in jumps.split(",") if jump] * 4
        forms += ["if ?:\n    raise ValueError(#)", "assert # != 7"] * self.may_raise
        forms += ["if ? and ?:\n    finish($)"]
        kind = self.chance.choice(["simple"] * (2 + 3 * depth) + ["if", "loop", "try", "def"])
        if kind == "simple" or depth > 2 or (kind == "def" and depth):
            return self.fill(forms) + "\n"
        if kind == "def":
            name, body = f"f{len(self.functions)}", self.block(depth, "return #")
            self.functions.append(name)
            return f"def {name}(p):\n    global a, b, c, xs, ys\n{body}    return p + 2\n"
        jumps += ",break,continue" * (kind == "loop")
        forms = {
            "if": ["if ?:\n^", "if ?:\n^else:\n^", "if ?:\n^elif ?:\n^"],
            "loop": [
                "for $ in @:\n^",
                "for $ in range(3):\n^",
                "for i in [1, 2]:\n    $ = get(i)['n']\n^",
            ],
            "try": [
                "try:\n^except (CallError, ValueError, ZeroDivisionError):\n^",
                "try:\n^finally:\n^",
            ],
        }[kind]
        inner = "" if kind == "try" and self.chance.random() < 0.5 else jumps
        forms = forms[:1] if kind == "try" and inner else forms  # No jump leaves a `finally`.
        return self.fill(forms, body=lambda: self.block(depth, inner))

    def block(self, depth, jumps):
        count = self.chance.randint(1, 3)
        return indent("".join(self.statement(depth + 1, jumps) for _ in range(count)), "    ")
