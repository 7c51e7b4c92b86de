"""The settings of one feature each. `Settings` has them all, as keys of its own."""
