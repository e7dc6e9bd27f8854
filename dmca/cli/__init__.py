"""The `dmca` command. Its modules import numerical libraries only when a command runs."""

from dmca.cli.program import main

__all__ = ["main"]
