"""The vector index that finds similar runs.

`snapshots` turns a run into texts. One of the `embedders`, `words` or `endpoint`, turns texts into
`vectors`. `index` stores and searches the vectors, `on_redis` or `on_sqlite` (in its own `file`).
"""

FILE = "similar.sqlite"  # In an embedded engine's folder.
