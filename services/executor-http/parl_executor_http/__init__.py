"""HTTP endpoints as tools: from parl.toml, or from an OpenAPI file."""
