"""dmca eqtl and dmca enrich."""

import argparse
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from dmca.cli import options
from dmca.errors import InputError
from dmca.io.file import File

if TYPE_CHECKING:
    from dmca.cli.command import Job
    from dmca.genomics import Study

_ANNOTATION_FILES = ("snp_positions", "gene_positions", "id_map")
_SCAN_FILES = ("genotype", "expression", "covariates", *_ANNOTATION_FILES)
_SCAN_OPTIONS = (
    *("maf", "missing", "normalize", "p_threshold"),
    *("cis_window", "genotype_pcs", "expression_pcs"),
)
# With the scanned data, these identify a result.
_ANALYSIS_OPTIONS = ("k", "seed", "no_test", "shuffles", "solver", "paper", "gene_sets", "ontology")


def add_eqtl_parser(commands: options.Commands) -> None:
    help_text = "find, test and annotate modules of SNPs and genes"
    parser = options.add_command(commands, "eqtl", help_text, _run_eqtl, has_file_options=True)
    inputs = parser.add_argument_group("inputs")
    _add_file_option(inputs, "--genotype", "a table, VCF, BCF, PLINK or VCF Zarr", required=True)
    _add_file_option(inputs, "--expression", "a table, AnnData or phenotype BED", required=True)
    _add_file_option(inputs, "--covariates", "a table of numbers or categories")
    _add_position_options(inputs)
    _add_gene_set_options(inputs, required=False)
    options.add_output_options(parser)
    _add_link_options(parser.add_argument_group("link"))
    add = options.add_method_options(parser).add_argument
    add(
        "--shuffles",
        type=int,
        metavar="N",
        help="the number of permutations in the test (default: 20 to 200, by the size of the data)",
    )
    add(
        "--solver", choices=("assign", "multiplicative"), help="the solver of MCA (default: assign)"
    )
    add(
        "--paper",
        action="store_true",
        help="use the published matrices and algorithm, with no cis mask",
    )
    options.add_resource_options(parser)


def add_enrich_parser(commands: options.Commands) -> None:
    help_text = "test gene sets in the clusters of a result"
    parser = options.add_command(commands, "enrich", help_text, _run_enrich, has_file_options=True)
    add = parser.add_argument
    add("result", metavar="DIR", help="the output directory of dmca fit or dmca eqtl")
    add("--domain", required=True, metavar="P", help="the domain whose clusters are tested")
    _add_gene_set_options(parser, required=True)
    _add_position_options(parser.add_argument_group("for SNPs, which map to their nearest genes"))
    add(
        "--set-sizes",
        type=int,
        nargs=2,
        metavar=("MIN", "MAX"),
        help="the range of sizes of the tested sets (default: 3 500)",
    )
    add(
        "--random-sets",
        type=int,
        metavar="N",
        help="the number of random clusters for calibrated_p (default: 1000)",
    )
    add("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")
    options.add_process_options(parser)


def _add_file_option(
    group: options.OptionGroup, option: str, help_text: str, required: bool = False
) -> None:
    group.add_argument(
        option, nargs="+", metavar=("FILE", "OPTION"), required=required, help=help_text
    )


def _add_gene_set_options(group: options.OptionGroup, required: bool) -> None:
    group.add_argument("--gene-sets", metavar="FILE", required=required, help="a GMT or GAF file")
    group.add_argument(
        "--ontology", metavar="FILE", help="an OBO file, along which annotations are propagated"
    )
    _add_file_option(group, "--id-map", "a table with the ids of one gene in each row")


def _add_position_options(group: options.OptionGroup) -> None:
    _add_file_option(group, "--snp-positions", "a table, BED, .bim or .map")
    _add_file_option(group, "--gene-positions", "a table, BED, GFF or GTF")


def _add_link_options(group: options.OptionGroup) -> None:
    add = group.add_argument
    add("--maf", type=float, metavar="X", help="minimum minor allele frequency (default: 0.05)")
    add(
        "--missing",
        type=float,
        metavar="CODE",
        help="a number that marks a missing genotype, like NA",
    )
    add(
        "--normalize",
        choices=("auto", "none", "log-cpm", "rank"),
        help="the transformation of expression (default: log-cpm for raw counts, else none)",
    )
    add(
        "--genotype-pcs",
        type=_parse_pc_count,
        metavar="auto|N",
        help="genotype principal components as covariates (default: those that reflect ancestry "
        "or relatedness)",
    )
    add(
        "--expression-pcs",
        type=int,
        metavar="N",
        help="expression principal components as covariates (default: 0)",
    )
    add(
        "--p-threshold",
        type=float,
        metavar="P",
        help="the largest p-value of a linked pair (default: 0.1 / the number of distinct SNPs)",
    )
    add(
        "--cis-window",
        type=int,
        metavar="BASES",
        help="mask pairs within this distance; 0 keeps them (default: 1 Mb, or 100 kb in a "
        "compact genome)",
    )
    add("--dense-link", action="store_true", help="fit r² of all pairs, as published")
    add(
        "--pearson-network",
        action="store_true",
        help="join all genes by absolute correlation, as published",
    )


def _parse_pc_count(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is neither auto nor a non-negative integer")
    return text if text == "auto" else int(text)


def _parse_files(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    specified = options.get_specified_options(args, names)
    return {name: File.from_words(words) for name, words in specified.items()}


def _run_eqtl(args: argparse.Namespace) -> None:
    options.check_solver_options(args)
    if args.ontology and not args.gene_sets:
        raise InputError("--ontology needs --gene-sets, the annotations to propagate.")
    n_clusters = options.parse_cluster_counts(args, ("snp", "gene"))
    scan_arguments: dict[str, Any] = _parse_files(args, _SCAN_FILES)
    scan_arguments |= {"cis_window": 0} if args.paper else {}
    scan_arguments |= options.get_specified_options(args, _SCAN_OPTIONS)
    from dmca import MCA
    from dmca.cli.command import open_job
    from dmca.estimators.base import hash_data
    from dmca.estimators.parameters import hash_value
    from dmca.genomics import analyse, scan
    from dmca.genomics.io.gene_sets import read_gene_sets

    with open_job(args) as job:
        gene_sets = args.gene_sets and read_gene_sets(args.gene_sets, args.ontology)
        scanned = scan(
            **scan_arguments, memory=job.memory, scratch=job.scratch, progress=not args.quiet
        )
        data = scanned.network(
            link="dense" if args.dense_link or args.paper else "thresholded",
            gene_network="pearson" if args.pearson_network or args.paper else "neighbours",
        )
        analysis_options = {name: getattr(args, name) for name in _ANALYSIS_OPTIONS}
        identity = hash_value(analysis_options | {"data": hash_data(data.store)})
        if job.is_published(identity):
            return
        parameters = options.get_specified_options(args, ["solver"]) | job.resource_parameters
        create = MCA.from_paper if args.paper else MCA
        model = create(n_clusters, random_state=args.seed, **parameters)
        study = analyse(
            scanned, data, model, gene_sets, test=not args.no_test, shuffles=args.shuffles
        )
        _publish_study(job, study, identity)


def _publish_study(job: Job, study: Study, identity: str) -> None:
    from dmca.report.cluster_table import CONFIDENCE_DECIMALS, build_level_columns
    from dmca.report.output_directory import ASSOCIATIONS_FILE, CLUSTERS_FILE, ENRICHMENT_FILE

    tables: dict[str, Any] = {}
    for domain, nodes in study.nodes.items():
        details = study.model.solution_.details[domain]
        levels = build_level_columns(details.leaves.to_numpy(), details.levels)
        table = nodes.round({"confidence": CONFIDENCE_DECIMALS}).assign(**levels)
        tables[CLUSTERS_FILE.format(domain)] = [table]
    tables |= {ASSOCIATIONS_FILE: [study.associations], "pairs.tsv": study.scan.pair_batches()}
    if study.enrichment is not None:
        tables[ENRICHMENT_FILE] = [study.enrichment]
    record = dict(study.record)
    summary = {"eqtl": record, "enrichment": record.pop("enrichment", [])}
    job.publish_result(study.model, study.data.store, identity, summary, tables, study)


def _run_enrich(args: argparse.Namespace) -> None:
    parameters = _parse_files(args, _ANNOTATION_FILES)
    parameters |= options.get_specified_options(args, ("ontology", "set_sizes", "random_sets"))
    from dmca import load
    from dmca.genomics import enrich
    from dmca.report.enrichment import add_enrichment
    from dmca.report.output_directory import (
        CLUSTERS_FILE,
        ENRICHMENT_FILE,
        MODEL_FILE,
        OutputDirectory,
    )

    output = OutputDirectory(args.result)
    if (summary := output.read_summary()) is None:
        raise InputError(f"{args.result} holds no result. Give the --out of dmca fit or dmca eqtl.")
    if args.domain == "snp" and "eqtl" in summary:
        for domain in "snp", "gene":
            counts = summary["eqtl"][f"{domain}s"]
            if counts["no_position"] < counts["given"]:
                positions_url = f"{output.url}/{CLUSTERS_FILE.format(domain)}"
                parameters.setdefault(f"{domain}_positions", positions_url)
    model = load(f"{output.url}/{MODEL_FILE}")
    table = enrich(model, args.domain, args.gene_sets, random_state=args.seed, **parameters)
    add_enrichment(output, table)
    if not args.quiet:
        record = table.attrs
        print(
            f"{args.domain}: {record['enriched_clusters']} of {model.n_clusters_[args.domain]} "
            f"clusters are enriched (q ≤ 0.05), for {record['sets_tested']} sets in a universe of "
            f"{record['universe']} genes.\nThe table is {args.result}/{ENRICHMENT_FILE}"
        )
