"""HTML summaries for notebooks."""

from collections.abc import Sequence
from html import escape

import pandas as pd

from dmca.storage.matrix import Store
from dmca.storage.names import NodeNames

_MAX_TABLE_ROWS = 10
_MAX_LIST_ITEMS = 20
_EXAMPLE_NAME_COUNT = 3


def render_html_summary(title: str, lines: Sequence[str], table: pd.DataFrame) -> str:
    """Return a title, a list of the first `lines` and the first rows of `table` as HTML.

    All text is escaped, and the CSS classes keep MathJax from reading `$` as a formula.
    """
    head = table.head(_MAX_TABLE_ROWS)
    parts = [f"<p><b>{escape(title)}</b></p><ul>"]
    parts += [*(f"<li>{escape(line)}</li>" for line in lines[:_MAX_LIST_ITEMS]), "</ul>"]
    if len(head):
        parts.append(head.to_html(index=False, border=0, na_rep="", float_format="{:.3g}".format))
    if len(table) > len(head):
        parts.append(f"<p>and {len(table) - len(head):,} more</p>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def render_store_summary(store: Store) -> str:
    """Return the domains, notes and matrices of `store` as HTML."""
    lines = [_describe_domain(domain, names) for domain, names in store.names.items()]
    title = f"MultiNetwork at {store.path}" if store.path else "MultiNetwork"
    return render_html_summary(title, [*lines, *store.notes], tabulate_matrices(store))


def tabulate_matrices(store: Store) -> pd.DataFrame:
    """Return a row of text for each matrix: its name, shape, entries, density and weight range."""
    rows = [
        {
            "matrix": matrix.display_name.removeprefix("the "),
            "shape": "{:,} × {:,}".format(*matrix.shape),
            "entries": f"{matrix.n_entries:,}",
            "full": f"{100 * matrix.density:.3g}%",
            "weights": f"{matrix.quantiles[0]:.3g} to {matrix.quantiles[-1]:.3g}",
        }
        for matrix in store.matrices.values()
    ]
    return pd.DataFrame(rows)


def _describe_domain(domain: str, names: NodeNames) -> str:
    examples = list(names.read_range(0, min(len(names), _EXAMPLE_NAME_COUNT)))
    if len(names) > len(examples):
        examples.append("…")
    return f"{domain}: {len(names):,} nodes ({', '.join(examples)})"
