"""What the Makefile runs, each as `python -m scripts.NAME` from the repository's root."""
