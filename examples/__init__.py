"""Apps to try. Each runs as a script, and serves as `--app examples.NAME:app`."""
