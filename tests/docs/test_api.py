"""The Python reference lists every public name, and each has a valid docstring."""

import ast
import doctest
import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest
from matplotlib import pyplot
from numpydoc.docscrape import get_doc_object
from numpydoc.validate import validate

import dmca

ROOT = Path(__file__).resolve().parents[2]
PAGE = (ROOT / "docs/reference/python.md").read_text(encoding="utf-8")
MODULES = [dmca, dmca.datasets, dmca.genomics, dmca.metrics, dmca.plot]
PRIVATE_NAMES = {"dmca.MultiNetwork.from_store", "dmca.MCA.settings_"}
RESULT_CLASSES = {"Dataset", "Scan", "Simulation", "Study"}  # users do not construct them
# The summary is on the line of the opening quotes; an extended summary and See Also are optional.
IGNORED_NUMPYDOC_CHECKS = {"GL01", "ES01", "SA01"}


def iter_documented_names():
    """Yield the qualified name of each object and member that the page has a directive for."""
    directive = r"^\.\. auto\w+:: ([\w.]+).*\n(?: +:members:((?:.*\n)(?: {6}.*\n)*))?"
    for name, members in re.findall(directive, PAGE, re.MULTILINE):
        yield name
        yield from (f"{name}.{member}" for member in re.findall(r"\w+", members))


def has_signature(value):
    is_exception = inspect.isclass(value) and issubclass(value, Exception)
    return callable(value) and not is_exception and value.__name__ not in RESULT_CLASSES


NAMES = list(iter_documented_names())
CALLABLE_NAMES = [name for name in NAMES if has_signature(resolve_name(name))]


def list_public_names(module):
    tree = ast.parse(inspect.getsource(module))
    functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    return [name for name in getattr(module, "__all__", functions) if not name.startswith("_")]


def list_public_members(cls):
    bases = [base for base in cls.__mro__ if base.__module__.startswith("dmca")]
    names = {name for base in bases for name in vars(base)} - {"get_params"}
    return {name for name in names if not re.match("_|set_.*request", name)}


def test_every_public_name_is_documented():
    public = {f"{each.__name__}.{name}" for each in MODULES for name in list_public_names(each)}
    public -= {module.__name__ for module in MODULES}
    members = {
        "MultiNetwork": list_public_members(dmca.MultiNetwork),
        "MCA": list_public_members(dmca.MCA),
        "FNMTF": list_public_members(dmca.FNMTF) - list_public_members(dmca.MCA),
    }
    public |= {f"dmca.{cls}.{name}" for cls, names in members.items() for name in names}
    assert public - PRIVATE_NAMES - set(NAMES) == set()


@pytest.mark.parametrize("name", CALLABLE_NAMES)
def test_docstring_is_valid_numpydoc(name):
    value = resolve_name(name)
    report = validate(get_doc_object(getattr(value, "__func__", value)))
    assert [error for error in report["errors"] if error[0] not in IGNORED_NUMPYDOC_CHECKS] == []


@pytest.mark.parametrize("name", [*CALLABLE_NAMES, "dmca.MCA.get_params"])
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    value = resolve_name(name)
    monkeypatch.chdir(tmp_path)
    namespace = {value.__name__: value}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(value), namespace, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    result = runner.run(example)
    pyplot.close("all")
    assert result.attempted > 0
    assert result.failed == 0
