"""A whole API as tools, from its OpenAPI 3.0 or 3.1 description."""
