"""`python -m parl` is the `parl` command."""

from parl.cli import main

main()
