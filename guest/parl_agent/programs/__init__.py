"""Runs a *program*, a plan that is written in Python, inside WASM. `turns` is the entry point.

`reading` finds each statement in the text as it streams, `simplifying` drops its `await`s, and
`checks` refuses what is plainly wrong. The statement is then compiled twice:

- `real_run` runs the program top to bottom, and waits at each call (`suspending`). Only it makes
  writes and gives the answer, so those are plain CPython's.
- While it waits, `lookahead` runs the program again from the top (`guarding`). A result that has
  not come is a `pending` value there, and code that needs one is skipped, allowing for its
  `effects`. It starts the reads that the real run will need, and finds errors before a write.

Both are an `execution`, with its own globals and its own copy of each result. They share the
`call_table`, so no call is made twice. `tools` turns a call's arguments into a request, and
`syntax` has what the rewriters share.
"""
