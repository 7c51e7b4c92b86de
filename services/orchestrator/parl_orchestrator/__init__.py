"""The orchestrator: the plan parser, the run machine, and their two hosts."""
