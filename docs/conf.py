"""The Sphinx configuration of the manual; CONTRIBUTING.md has the command that builds it.

The source directory is the repository's root, so that the links of a page are the same in the
repository and in the site.
"""

from dmca.version import __version__

project, release = "dmca", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinxarg.ext"]
root_doc = "docs/index"
include_patterns = ["docs/**", "CHANGELOG.md", "CONTRIBUTING.md"]
exclude_patterns = [".*"]

myst_heading_anchors = 3
myst_ref_domains = ["std"]
smartquotes = False  # they would change primes in formulas, and the dashes of options
default_role = "literal"  # docstrings put code in single backticks

autodoc_typehints = "none"  # the docstrings give the types
autodoc_member_order = "groupwise"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False

html_theme = "furo"
html_title = f"dmca {release}"
html_show_copyright = html_copy_source = False
