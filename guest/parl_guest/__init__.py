"""The files that agents are built from: the ABI, the Rust SDK and the project templates."""

from pathlib import Path

ROOT = Path(__file__).parent
