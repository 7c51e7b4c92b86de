"""HTTP endpoints as tools.

`loading` makes an `endpoint` from each of the `tables`, or from each operation in `openapi/`. Both
take the keys in `options`. An endpoint turns arguments into a request, by OpenAPI's `styles`.
`tool` sends the request through the `pool`, checks `request_ids`, and reads the reply (`replies`).
"""
