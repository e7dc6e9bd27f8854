"""Exceptions and warnings. A message names the file or parameter, the value and the remedy."""


class InputError(ValueError):
    """Invalid input or usage. The command line prints it without a traceback and exits with 2."""


class BudgetError(InputError):
    """The memory budget or the scratch disk is too small."""


class DamageError(InputError):
    """Part of a store, model or checkpoint is missing, truncated or altered."""


class DataWarning(UserWarning):
    """The run continues, but the data are probably not what the user intended."""
