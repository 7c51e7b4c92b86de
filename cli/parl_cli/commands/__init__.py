"""The commands: a file for each group, a function for each command. `parl_cli` lists them.

A function's docstring is its help. A command imports optional libraries inside `needs_extra`.
"""
