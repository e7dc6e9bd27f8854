import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
DEVELOPMENT_EXTRAS = {"test", "dev", "docs", "benchmarks"}


def iter_imported_modules():
    for path in (ROOT / "dmca").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = project["dependencies"]
    for extra in project["optional-dependencies"].keys() - DEVELOPMENT_EXTRAS:
        requirements += project["optional-dependencies"][extra]
    declared = {canonicalize_name(Requirement(text).name) for text in requirements}
    distributions = packages_distributions()
    packages = {module.partition(".")[0] for module in iter_imported_modules()}
    undeclared = [
        package
        for package in sorted(packages - sys.stdlib_module_names - {"dmca"})
        if declared.isdisjoint(map(canonicalize_name, distributions.get(package, [package])))
    ]
    assert not undeclared


def test_import_and_help_load_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "dmca", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "dmca" in modules
    assert modules.isdisjoint({"dask", "numba", "numpy", "pandas"})
