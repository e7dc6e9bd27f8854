"""The options that several commands share."""

import argparse
import os
from collections.abc import Callable, Iterable
from typing import Any

from dmca.errors import InputError
from dmca.io.file import OPTIONS, File

type Commands = argparse._SubParsersAction[argparse.ArgumentParser]
type OptionGroup = argparse._ActionsContainer  # a parser, or an argument group

_FILE_HELP = "after a FILE, options such as weight=beta say how to read it:\n" + "\n".join(
    f"  {option + '=':<12}{text}" for option, text in OPTIONS.items()
)


def add_command(
    commands: Commands,
    name: str,
    help_text: str,
    run: Callable[[argparse.Namespace], None],
    has_file_options: bool = False,
) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name,
        help=help_text,
        description=f"{help_text[0].upper()}{help_text[1:]}.",
        epilog=_FILE_HELP if has_file_options else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    return parser


def add_input_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("inputs")
    repeated: dict[str, Any] = {"nargs": "+", "action": "append", "default": []}
    group.add_argument(
        "--link",
        **repeated,
        metavar=("P Q FILE", "OPTION"),
        help="a matrix between the domains P and Q, such as an edge list or a table; repeatable",
    )
    group.add_argument(
        "--network",
        **repeated,
        metavar=("P FILE", "OPTION"),
        help="a graph within the domain P; the option name=NAME marks one of several networks",
    )
    group.add_argument(
        "--covariates",
        **repeated,
        metavar=("P FILE", "OPTION"),
        help="a table of batches and other covariates, whose effects on P are removed",
    )


def add_cluster_count_option(group: OptionGroup) -> None:
    group.add_argument(
        "-k",
        action="append",
        default=[],
        metavar="[P=]N",
        help="the number of clusters of all domains, or of P (default: chosen from the data)",
    )


def add_method_options(parser: argparse.ArgumentParser) -> OptionGroup:
    group = parser.add_argument_group("method")
    add_cluster_count_option(group)
    group.add_argument(
        "--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)"
    )
    group.add_argument("--no-test", action="store_true", help="skip the association test")
    return group


def add_process_options(group: OptionGroup) -> None:
    """Add the options that `main` applies, which every command needs."""
    group.add_argument(
        "--threads",
        type=_parse_thread_count,
        metavar="N",
        help="the number of local threads (default: the cores of the machine or job)",
    )
    group.add_argument("--quiet", action="store_true", help="print only warnings and errors")


def add_resource_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("resources")
    group.add_argument(
        "--memory",
        metavar="SIZE",
        help="the memory budget, such as 2GB (default: from the machine or job)",
    )
    group.add_argument("--scratch", metavar="DIR", help="the directory for temporary files")
    cluster = group.add_mutually_exclusive_group()
    cluster.add_argument("--workers", type=int, metavar="N", help="start N local worker processes")
    cluster.add_argument(
        "--scheduler", metavar="ADDRESS", help="use a dask cluster: its address or scheduler file"
    )
    add_process_options(group)


def add_output_options(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    group = parser.add_argument_group("output")
    group.add_argument(
        "--out",
        metavar="DIR",
        required=default is None,
        default=default,
        help="the output directory or URL",
    )
    group.add_argument("--resume", action="store_true", help="continue from a checkpoint, if any")
    group.add_argument("--overwrite", action="store_true", help="replace an earlier result")


def parse_inputs(args: argparse.Namespace) -> tuple[dict[Any, list[File]], dict[str, Any]]:
    """Return the files of each link and of each network. The files of one matrix are summed."""
    links: dict[Any, list[File]] = {}
    for words in args.link:
        if len(words) < 3:
            raise InputError(f"--link {' '.join(words)}: give two domains and a file, P Q FILE.")
        links.setdefault(tuple(words[:2]), []).append(File.from_words(words[2:]))
    return links, _parse_networks(args.network)


def _parse_networks(arguments: list[list[str]]) -> dict[str, Any]:
    """Return each domain's files, in a dict by name if they have the word name=."""
    networks: dict[str, dict[str | None, list[File]]] = {}
    for domain, *words in arguments:
        names = [word for word in words if word.startswith("name=") and not os.path.exists(word)]
        if not (file_words := [word for word in words if word not in names]) or len(names) > 1:
            raise InputError(
                f"--network {' '.join([domain, *words])}: give a domain and a file, P FILE, and at "
                "most one name=."
            )
        name = names[0].removeprefix("name=") if names else None
        files = networks.setdefault(domain, {})
        files.setdefault(name, []).append(File.from_words(file_words))
        if None in files and len(files) > 1:
            raise InputError(
                f"Only some --network options of {domain} have name=. Give it to all of them, or "
                "to none to add the files up."
            )
    return {domain: files.get(None, files) for domain, files in networks.items()}


def parse_covariates(args: argparse.Namespace) -> dict[str, File]:
    """Return the table of covariates of each domain."""
    covariates: dict[str, File] = {}
    for domain, *words in args.covariates:
        if not words:
            raise InputError(f"--covariates {domain}: give a domain and a file, P FILE.")
        if domain in covariates:
            raise InputError(f"--covariates {domain} is given twice. Join the tables into one.")
        covariates[domain] = File.from_words(words)
    return covariates


def parse_cluster_counts(args: argparse.Namespace, domains: Iterable[str]) -> Any:
    """Return the estimators' parameter `n_clusters` for the -k options."""
    counts: dict[str, int | str] = {}
    for word in args.k:
        domain, _, count = word.rpartition("=")
        if count != "auto" and not (count.isdecimal() and int(count) > 0):
            raise InputError(f"-k {word}: give a positive integer, as in -k 7 or -k paper=7.")
        counts[domain] = count if count == "auto" else int(count)
    default = counts.pop("", "auto")
    return dict.fromkeys(domains, default) | counts if counts else default


def get_specified_options(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return those of the options `names` that are on the command line."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def check_solver_options(args: argparse.Namespace) -> None:
    if args.paper and args.solver == "assign":
        raise InputError("--paper is the multiplicative solver. Leave out --solver assign.")


def _parse_thread_count(text: str) -> int:
    if not text.removeprefix("-").isdecimal() or not 0 < abs(int(text)) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer, or -1 for all cores")
    return int(text)
