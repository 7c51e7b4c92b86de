"""A whole API as tools, from its OpenAPI 3.0, OpenAPI 3.1 or Swagger 2.0 description.

`files` reads the description, `document` lists its operations as `parts`, and `api` chooses among
them. `operation` makes an endpoint of each, with `bodies`, `arguments`, `schemas` and `keywords`.
`swagger` first converts a Swagger operation to OpenAPI 3.
"""
