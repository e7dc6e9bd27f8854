"""dmca fit and dmca demo."""

import argparse
import glob
import hashlib
import os
from typing import TYPE_CHECKING, Any

from dmca.cli import options
from dmca.cli.store import import_inputs, read_container
from dmca.errors import InputError

if TYPE_CHECKING:
    from dmca.cli.command import Job
    from dmca.data.multinetwork import MultiNetwork
    from dmca.estimators.base import Model

_MIN_KEPT_INPUT_BYTES = 50 * 10**6  # the store of larger inputs is kept for --resume


def add_fit_parser(commands: options.Commands) -> None:
    help_text = "find the clusters of each domain, and test their associations"
    parser = options.add_command(commands, "fit", help_text, _run_fit, has_file_options=True)
    parser.add_argument(
        "store",
        nargs="?",
        metavar="STORE",
        help="a store from dmca import, or a MuData or graph file, instead of --link",
    )
    parser.add_argument(
        "file_options", nargs="*", metavar="OPTION", help="how to read that MuData or graph file"
    )
    options.add_input_options(parser)
    options.add_output_options(parser)
    _add_estimator_options(parser)
    options.add_resource_options(parser)


def add_demo_parser(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "demo", "fit generated data and write an example result", _run_demo
    )
    options.add_output_options(parser, default="dmca-demo")
    _add_estimator_options(parser)
    options.add_resource_options(parser)


def _add_estimator_options(parser: argparse.ArgumentParser) -> None:
    group = options.add_method_options(parser)
    group.add_argument(
        "--resolution",
        type=float,
        metavar="X",
        help="without -k, a larger value gives more clusters (default: 1)",
    )
    group.add_argument(
        "--method",
        choices=("mca", "fnmtf"),
        default="mca",
        help="mca (default) for any domains; fnmtf for the communities of one link",
    )
    group.add_argument(
        "--solver",
        choices=("assign", "multiplicative"),
        help="the solver of mca: assign (default), or multiplicative for graded memberships",
    )
    group.add_argument("--paper", action="store_true", help="run the algorithm as it was published")
    group.add_argument(
        "--max-iter",
        type=int,
        metavar="N",
        help="the maximum number of iterations (default: depends on the solver)",
    )
    for name, meaning in (
        ("alpha", "weight of the networks"),
        ("eta", "sparsity penalty on the associations"),
    ):
        help_text = f"the {meaning} (default: from the data)"
        group.add_argument(f"--{name}", type=float, metavar="X", help=help_text)


def _run_fit(args: argparse.Namespace) -> None:
    links, networks = options.parse_inputs(args)
    if bool(args.store) == bool(links or networks):
        raise InputError("Give either a STORE, or files with --link P Q FILE and --network P FILE.")
    options.parse_cluster_counts(args, ())  # rejects an invalid -k before the import
    from dmca.cli.command import open_job

    with open_job(args) as job:
        data = _open_positional(job) if args.store else _import_files(job, links, networks)
        _fit_and_publish(job, data)


def _run_demo(args: argparse.Namespace) -> None:
    from dmca.cli.command import open_job
    from dmca.datasets import planted
    from dmca.metrics import nmi

    truth = planted(
        {"author": 1500, "paper": 3000, "word": 1000},
        {"author": 6, "paper": 5, "word": 5},
        links=[("paper", "author"), ("paper", "word")],
        networks=["author"],
        imbalance=2,
    )
    truth.names |= {p: [f"{p}{i:04}" for i in range(len(truth.labels[p]))] for p in truth.labels}
    args.resume = not args.overwrite  # so that a repeated demo is not an error
    with open_job(args) as job:
        model = _fit_and_publish(job, truth.build())
    if model is not None and not args.quiet:
        scores = (f"{p} {nmi(truth.labels[p], model.labels_[p]):.2f}" for p in truth.labels)
        print("Agreement with the planted clusters (NMI; 1 is perfect):", ", ".join(scores))


def _fit_and_publish(job: Job, data: MultiNetwork) -> Model | None:
    """Return the fitted model, or None if the output directory already holds its result."""
    from dmca.estimators.base import RESOURCE_PARAMETERS, hash_data
    from dmca.estimators.parameters import hash_value

    args, model = job.args, _create_estimator(job, data)
    parameters = model.get_params()
    parameters = {name: parameters[name] for name in parameters if name not in RESOURCE_PARAMETERS}
    data_hashes = hash_data(data.store), hash_value(data.store.names)
    identity = hash_value([args.method, args.no_test, parameters, data_hashes])
    if job.is_published(identity):
        return None
    model.fit(data)
    if not args.no_test:
        model.test_associations(data)
    extra_summary = {"modularity": model.modularity_} if args.method == "fnmtf" else {}
    job.publish_result(model, data.store, identity, extra_summary)
    return model


def _create_estimator(job: Job, data: MultiNetwork) -> Any:
    import dmca

    args = job.args
    parameters = options.get_specified_options(
        args, ("resolution", "solver", "alpha", "eta", "max_iter")
    )
    if args.method == "fnmtf" and (unused := parameters.keys() & {"solver", "eta"}):
        raise InputError(f"--{min(unused)} belongs to --method mca. Leave it out.")
    options.check_solver_options(args)
    estimator_class: Any = dmca.MCA if args.method == "mca" else dmca.FNMTF
    create = estimator_class.from_paper if args.paper else estimator_class
    n_clusters = options.parse_cluster_counts(args, data.sizes)
    return create(n_clusters, random_state=args.seed, **parameters, **job.resource_parameters)


def _open_positional(job: Job) -> MultiNetwork:
    """Open the argument STORE, or import it if it is a MuData or graph file."""
    from dmca.data.multinetwork import MultiNetwork
    from dmca.io.opening import get_filesystem
    from dmca.storage.container import is_container

    words = [job.args.store, *job.args.file_options]
    filesystem, path = get_filesystem(words[0])
    if len(words) == 1 and (is_container(words[0]) or not filesystem.exists(path)):
        data = MultiNetwork.open(words[0])
        if job.args.covariates:
            raise InputError(
                f"{words[0]} is a store, which holds its own covariates. Give --covariates to "
                "dmca import."
            )
        return data
    covariates = options.parse_covariates(job.args)
    return import_inputs(
        *read_container(words), covariates=covariates, memory=job.memory, scratch=job.scratch
    )


def _import_files(job: Job, links: Any, networks: Any) -> MultiNetwork:
    """Import the files, or open the store that an interrupted run made of the same files."""
    from dmca.data.multinetwork import MultiNetwork
    from dmca.report.output_directory import delete_containers
    from dmca.storage.container import is_complete_container

    args = job.args
    words = [word for words in (*args.link, *args.network, *args.covariates) for word in words]
    paths = sorted(
        path for word in words for path in ([word] if os.path.exists(word) else glob.glob(word))
    )
    stats = [(path, os.stat(path).st_size, os.stat(path).st_mtime_ns) for path in paths]
    # Earlier releases name the store alike, so their imports are resumed too.
    digest = hashlib.sha256(
        repr((args.link, args.network, stats, *args.covariates)).encode()
    ).hexdigest()
    store_url = f"{job.output.store}/{digest[:32]}"
    # Size and modification time identify the content of a file, but not of a directory or URL.
    is_identified = all(map(os.path.isfile, paths)) and not any("://" in word for word in words)
    if args.resume and is_identified and is_complete_container(store_url):
        return MultiNetwork.open(store_url)
    delete_containers(job.output.store)
    is_kept = sum(size for _, size, _ in stats) > _MIN_KEPT_INPUT_BYTES
    store = store_url if is_kept else None
    covariates = options.parse_covariates(args)
    return import_inputs(
        links, networks, covariates=covariates, store=store, memory=job.memory, scratch=job.scratch
    )
