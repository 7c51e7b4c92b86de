"""`python -m parl` is the `parl` command."""

from parl_cli import main

main()
