"""The commands, in groups. `parl_cli` registers them."""
