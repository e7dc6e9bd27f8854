"""Trait names and variant names in the output of association programs."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc

from dmca.errors import DataWarning
from dmca.io.matrices import TEXT
from dmca.io.opening import get_base_name

MISSING_VARIANT_ID = "."
_PLINK_SUFFIX = re.compile(r"\.(qassoc|assoc|glm)(\.[\w.]+)?$", re.I)
_CHROMOSOME_CODE = r"(\d{1,2}|XY|X|Y|MT|M)"
_CHROMOSOME_TOKEN = re.compile(
    rf"(?<![a-z0-9])chr(om(osome)?)?[_-]?{_CHROMOSOME_CODE}(?![a-z0-9])", re.I
)


def derive_trait_names(paths: Sequence[str]) -> dict[str, str]:
    """Return the trait of each PLINK result file, whose name is PREFIX.TRAIT.SUFFIX.

    PREFIX and TRAIT may both contain dots. The prefix of a single file is its first component.
    The prefix of several files is their leading components that are equal or differ only in a
    chromosome. A version number stays with its trait. Files with one name in several directories
    take the directory's name as a first component.
    """
    names = [_PLINK_SUFFIX.sub("", get_base_name(path)).split(".") for path in paths]
    if len(names) == 1:
        return {paths[0]: ".".join(names[0][1:] or names[0])}
    if all(name == names[0] for name in names):
        directories = [PurePosixPath(path.replace(os.sep, "/")).parent.name for path in paths]
        names = [[parent, *name] for parent, name in zip(directories, names, strict=True)]
    names = [_mask_chromosomes(name) for name in names]
    is_first_component = True
    while names and _has_prefix_component(names, is_first_component):
        names, is_first_component = [name[1:] for name in names], False
    _warn_of_shared_endings(names)
    return {path: ".".join(name) for path, name in zip(paths, names, strict=True)}


def _mask_chromosomes(components: list[str]) -> list[str]:
    """Replace chromosome tokens by "chr", except in a trait such as chr1_500_900."""
    if len(components) > 1 and _CHROMOSOME_TOKEN.fullmatch(components[-1]):
        components = components[:-1]
    trait_start = max((i for i, part in enumerate(components) if not part.isdigit()), default=0)
    prefix_length = max(trait_start, 1)
    masked = [_CHROMOSOME_TOKEN.sub("chr", part) for part in components[:prefix_length]]
    return masked + components[prefix_length:]


def _has_prefix_component(names: list[list[str]], is_first_component: bool) -> bool:
    """Whether the first component of every name is part of the prefix, not of the trait."""
    if any(len(name) == 1 for name in names):
        return False
    if not is_first_component and any(all(map(str.isdigit, name[1:])) for name in names):
        return False
    first_components = {name[0] for name in names}
    are_chromosomes = all(re.fullmatch(_CHROMOSOME_CODE, part) for part in first_components)
    return len(first_components) == 1 or are_chromosomes


def _warn_of_shared_endings(names: list[list[str]]) -> None:
    """Warn if two traits differ only in a first component, which may be a prefix."""
    trait_by_ending: dict[str, str] = {}
    for name in names:
        trait, ending = ".".join(name), ".".join(name[1:])
        if ending.strip(".0123456789") and trait_by_ending.setdefault(ending, trait) != trait:
            message = (
                f"The file names give the separate traits {trait_by_ending[ending]!r} and "
                f"{trait!r}. If these are one trait, give its files the same prefix, or prefixes "
                "that differ only in a chromosome such as chr1."
            )
            warnings.warn(message, DataWarning, stacklevel=2)
            return


def fill_variant_ids(ids: pa.Array, locus_fields: Sequence[pa.Array]) -> pa.Array:
    """Replace each id "." by the variant's `locus_fields`, joined as in chrom:position:ref:alt."""
    is_missing = pc.equal(ids, MISSING_VARIANT_ID)
    if not pc.any(is_missing).as_py():
        return ids
    fields = [field.cast(TEXT) for field in locus_fields]
    fields[3:] = [pc.replace_substring(alleles, ",", ":") for alleles in fields[3:]]
    return pc.if_else(is_missing, pc.binary_join_element_wise(*fields, pa.scalar(":", TEXT)), ids)
