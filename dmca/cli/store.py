"""dmca import and dmca info."""

import argparse
import logging
from typing import TYPE_CHECKING, Any

from dmca.cli import options
from dmca.errors import InputError
from dmca.io.file import File

if TYPE_CHECKING:
    from dmca.data.multinetwork import MultiNetwork

log = logging.getLogger(__name__)


def add_import_parser(commands: options.Commands) -> None:
    help_text = "convert input files to a store, for large or repeated fits"
    parser = options.add_command(commands, "import", help_text, _run_import, has_file_options=True)
    parser.add_argument(
        "store", metavar="STORE", help="the path or URL to write, such as data.zarr"
    )
    parser.add_argument(
        "source", nargs="*", metavar="FILE", help="a MuData or graph file, instead of --link"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an existing store")
    options.add_input_options(parser)
    options.add_resource_options(parser)


def add_info_parser(commands: options.Commands) -> None:
    help_text = "describe a store, and show the memory plan of a fit"
    parser = options.add_command(commands, "info", help_text, _run_info)
    parser.add_argument("store", metavar="STORE", help="a store from dmca import")
    options.add_cluster_count_option(parser)
    options.add_resource_options(parser)


def read_container(words: list[str]) -> tuple[Any, Any, Any]:
    """Return the links, networks and names of the MuData or graph file `words[0]`.

    Any further words are file options.
    """
    from dmca.io.containers import split_container

    if container := split_container(File.from_words(words)):
        return container
    raise InputError(
        f"{' '.join(words)}: expected one existing MuData or graph file. Give any other file with "
        "its domains, as in --link P Q FILE or --network P FILE."
    )


def import_inputs(*inputs: Any, **parameters: Any) -> MultiNetwork:
    """Return `MultiNetwork(*inputs, **parameters)`, and log how its files were read."""
    from dmca.data.multinetwork import MultiNetwork

    data = MultiNetwork(*inputs, **parameters, progress=log.isEnabledFor(logging.INFO))
    for note in data.notes:
        log.info("%s", note)
    return data


def _run_import(args: argparse.Namespace) -> None:
    links, networks = options.parse_inputs(args)
    if args.source and (links or networks):
        raise InputError(f"Give either {args.source[0]}, or --link P Q FILE and --network P FILE.")
    from dmca.cli.workers import open_cluster

    inputs = read_container(args.source) if args.source else (links, networks, {})
    with open_cluster(args) as memory:
        data = import_inputs(
            *inputs,
            covariates=options.parse_covariates(args),
            store=args.store,
            overwrite=args.overwrite,
            memory=memory,
            scratch=args.scratch,
        )
    if not args.quiet:
        print(data)


def _run_info(args: argparse.Namespace) -> None:
    from dmca.cli.workers import open_cluster
    from dmca.data.multinetwork import MultiNetwork
    from dmca.driver.context import FitContext
    from dmca.driver.planning import describe_plan, get_planned_cluster_count, require_resources
    from dmca.estimators.parameters import validate_cluster_counts

    data = MultiNetwork.open(args.store)
    counts = validate_cluster_counts(options.parse_cluster_counts(args, data.sizes), data.sizes)
    print(data, *(f"  {note}" for note in data.notes), sep="\n")
    with open_cluster(args) as memory, FitContext(data.store, memory, args.scratch) as context:
        require_resources(context, counts)
        title = f"Plan for a fit with k = {get_planned_cluster_count(counts)}"
        print(title, *describe_plan(context, counts), sep="\n  ")
