"""Import of optional dependencies."""

import os
from importlib import import_module
from typing import Any

from dmca.errors import InputError


def format_install_command(extra: str) -> str:
    """Return the shell command that installs `extra` when run in a clone of the repository."""
    return f'python -m pip install ".[{extra}]"'


def import_extra(module: str, extra: str, path: str | os.PathLike[str]) -> Any:
    """Import the optional `module` that is needed to read `path`.

    Raises
    ------
    InputError
        If the import fails. The message has the command that installs `extra`.
    """
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"Reading {path} requires the extra {extra!r} ({error}). In your clone of dmca, run: "
            f"{format_install_command(extra)}"
        ) from None
