"""`File`: an input with the options that control how it is read."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any

from dmca.errors import InputError

OPTIONS = {
    "format": "edges (one edge in each line) or table (one matrix row in each line)",
    "header": "yes or no: whether the first row names the columns",
    "nodes": "the two columns that name an edge's endpoints, as in nodes=user,film or nodes=1,2",
    "weight": "the column of weights, by name or number, or none",
    "max_p": "association results: keep the pairs with a p-value up to this",
    "p_values": "yes: the weights are -log10 of the numbers; no: the numbers themselves",
    "drop": "columns, rows or nodes to leave out, as in drop=Length,Total",
    "keep": "names that only look like totals, annotations or placeholders, as in keep=NA",
    "values": "counts (non-negative weights) or real (measurements of either sign)",
    "missing": "unobserved or zero: what empty cells are; or codes of missing values, as in -1,-9",
    "signs": "drop: take the absolute value of each weight",
    "transpose": "yes or no: whether the file's columns are the first domain",
    "versions": "drop: read ENSG00000159640.15 as ENSG00000159640",
    "delimiter": "tab, comma, semicolon, space or any one character",
    "decimal": "point or comma",
    "quotes": "no: a double quote is an ordinary character",
    "encoding": "of the text, if it is not UTF-8, cp1252 or UTF-16, such as shift_jis",
    "skip": "the number of lines above the table",
    "sheet": "the worksheet's name",
    "layer": "AnnData: a layer, raw, or a graph in obsp, in place of X",
    "feature_type": "10x Genomics: the feature type to read, such as Peaks, or all",
    "genome": "10x Genomics: the reference genome to read, such as GRCh38, or all",
}
_CHOICES = {
    "format": ("edges", "table"),
    "values": ("counts", "real"),
    "signs": ("drop",),
    "versions": ("drop",),
    "decimal": ("point", "comma"),
}
_BOOLEAN_OPTIONS = ("header", "transpose", "quotes", "p_values")
_BOOLEANS = {"yes": True, "true": True, "no": False, "false": False}


@dataclass(frozen=True, eq=False)
class File:
    """A matrix in a file, with options that override the automatic detection of its layout.

    Columns are given by name, or by number from 1.

    Parameters
    ----------
    source : path, URL, list or object
        A file, a glob or list of edge lists that add up, a DataFrame, or another matrix object.
    format : {"edges", "table"}, optional
        Whether each row is an edge or a row of the matrix.
    header : bool, optional
        Whether the first row names the columns.
    nodes : pair of str or int, optional
        The columns of an edge's endpoints.
    weight : str or int, optional
        The column of weights, or "none" to count each row once.
    max_p : float, optional
        The largest p-value to keep.
    missing : {"unobserved", "zero"}, number or sequence of numbers, optional
        Whether a missing value was not measured or means no edge. Numbers are codes that stand
        for missing values.
    signs : {"drop"}, optional
        Take the absolute value of each weight.
    transpose : bool, optional
        Whether the columns are the first domain.
    versions : {"drop"}, optional
        Remove the version from Ensembl identifiers.
    delimiter : str, optional
        "tab", "comma", "semicolon", "space", or one character.
    decimal : {"point", "comma"}, optional
        The decimal separator.
    quotes : bool, optional
        False if a double quote is an ordinary character.
    encoding : str, optional
        The text encoding, if it is not UTF-8, cp1252, or UTF-16 with a byte order mark.
    skip : int, optional
        The number of lines above the table.
    sheet : str, optional
        The name of the worksheet.
    layer : str, optional
        For AnnData: a layer, "raw", or a graph in `obsp` or `varp`.
    feature_type, genome : str, optional
        For 10x Genomics: the feature type and the reference genome to read, or "all".
    drop : sequence of str or int, optional
        The columns, rows or nodes to leave out.
    keep : sequence of str, optional
        Names to use although they look like totals, annotations or placeholders.
    p_values : bool, optional
        Whether the numbers are p-values, which become the weights -log10 p.
    values : {"counts", "real"}, optional
        Whether the matrix holds non-negative weights or signed measurements.

    Raises
    ------
    InputError
        If an option has an invalid value.

    Examples
    --------
    >>> import pandas as pd
    >>> import dmca
    >>> edges = pd.DataFrame({"user": ["a", "b"], "film": "x", "stars": [5, 3], "votes": [9, 2]})
    >>> dmca.MultiNetwork({("user", "film"): dmca.File(edges, weight="stars")}).sizes
    {'user': 2, 'film': 1}
    """

    source: Any
    format: str | None = None
    header: bool | None = None
    nodes: Sequence[str | int] | None = None
    weight: str | int | None = None
    max_p: float | None = None
    missing: str | float | Sequence[float] | None = None
    signs: str | None = None
    transpose: bool | None = None
    versions: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    quotes: bool | None = None
    encoding: str | None = None
    skip: int | None = None
    sheet: str | None = None
    layer: str | None = None
    feature_type: str | None = None
    genome: str | None = None
    drop: Sequence[str] | None = None
    keep: Sequence[str] | None = None
    p_values: bool | None = None
    values: str | None = None

    def __post_init__(self) -> None:
        for option, value in self.options.items():
            try:
                object.__setattr__(self, option, _parse_option(option, value))
            except ValueError, KeyError, TypeError:
                raise InputError(
                    f"{option}={value} is not understood. {option}= takes: {OPTIONS[option]}."
                ) from None

    @classmethod
    def from_words(cls, words: Sequence[str]) -> File:
        """Parse command-line arguments: one or more paths, then options such as `weight=beta`."""
        paths, options = list(words[:1]), {}
        for word in words[1:]:
            key, _, value = word.partition("=")
            option = key.replace("-", "_")
            if "=" not in word or os.path.exists(word) or not re.fullmatch(r"\w+", option):
                paths.append(word)
            elif option in OPTIONS:
                options[option] = value
            else:
                known = ", ".join(get_close_matches(option, OPTIONS) or OPTIONS)
                raise InputError(f"{word}: there is no file option {key!r}. Try {known}.")
        return cls(paths[0] if len(paths) == 1 else paths, **options)  # type: ignore[arg-type]

    @property
    def options(self) -> dict[str, Any]:
        """The options that were specified, by name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return {option: value for option, value in values.items() if value is not None}

    def reject_options(self, options: Sequence[str], label: str, kind: str) -> None:
        """Raise `InputError` if one of `options` is set, since it has no effect on this `kind`."""
        for option in options:
            if option in self.options:
                raise InputError(f"{label} is {kind}, to which {option}= does not apply.")


class MatchedColumnsFile(File):
    """A matrix whose named columns the caller matches against known nodes.

    The reader does not look for annotations or totals among them.
    """


@contextmanager
def append_option_usage() -> Iterator[None]:
    """Append how to pass a file option to each `InputError` that recommends one."""
    try:
        yield
    except InputError as error:
        if re.search(rf"\b({'|'.join(OPTIONS)})=", str(error)):
            how = "Such options follow the file on the command line, or go in dmca.File(...)."
            error.args = (f"{error} {how}",)
        raise


def _parse_missing(value: Any) -> str | tuple[float, ...]:
    """Return "zero", "unobserved", or the codes of missing values."""
    if (word := str(value).lower()) in ("zero", "unobserved", "0"):
        return "zero" if word == "0" else word
    items = value if isinstance(value, Iterable) else [value]
    codes = tuple(map(float, value.split(",") if isinstance(value, str) else items))
    if not codes or 0 in codes:
        raise ValueError(value)
    return codes


def _parse_option(option: str, value: Any) -> Any:
    if option in _BOOLEAN_OPTIONS:
        return _BOOLEANS[str(value).lower()]
    if option == "missing":
        return _parse_missing(value)
    if option in _CHOICES:
        word = {".": "point", ",": "comma"}.get(str(value), str(value).lower())
        return _CHOICES[option][_CHOICES[option].index(word)]
    if option == "nodes":
        first, second = value.split(",") if isinstance(value, str) else value
        return first, second
    if option in ("drop", "keep"):
        items = value if isinstance(value, Iterable) else [value]
        return tuple(map(str, value.split(",") if isinstance(value, str) else items))
    if option == "delimiter":
        words = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
        value = words.get(value, value)
        if not re.fullmatch(r"[\t !#-~]", value):
            raise ValueError(value)
    if option in ("skip", "max_p"):
        value = int(value) if option == "skip" else float(value)
        if not (value >= 0 if option == "skip" else 0 < value <= 1):
            raise ValueError(value)
    return value
