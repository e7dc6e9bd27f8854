"""Node names that HTML, matplotlib or a spreadsheet could misinterpret."""

import numpy as np

import dmca

SPECIAL_NAMES = [
    *("007", "1.10", "SEPT2", "1e5", "NA", "null", "TRUE", "-5", "'-5"),
    *("=1+1", "'=2+2", "+cmd", "@SUM(A1)", "-a", "a,=3+3", "'quoted"),
    *("<script>alert(1)</script>", "</td><img src=x>", "&amp;", "{{ 7*7 }}"),
    *("$x^2$", r"$\oops$", 'say "hi"', "tab\there", "two\nlines", "bell\x07", "_x0041_"),
    *("東京", "Ελένη", "مرحبا"),
]


def make_special_name_data():
    """Return a link with two disjoint clusters, and SPECIAL_NAMES on its rows."""
    matrix = np.kron(np.eye(2), np.ones((len(SPECIAL_NAMES) // 2, 6)))
    names = {"人": SPECIAL_NAMES, "thing": [f"thing{index}" for index in range(12)]}
    return dmca.MultiNetwork({("人", "thing"): matrix}, names=names)
