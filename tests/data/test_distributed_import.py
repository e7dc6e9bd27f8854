"""An import in tasks gives the store, the warnings and the errors of a local one."""

import warnings
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import get_task_stream
from scipy import sparse

from dmca import File, InputError, MultiNetwork
from dmca.data import distributed_index
from dmca.data.run_merge import MergedRuns, WorkerPool
from dmca.io import edge_lists
from dmca.resources.scheduler import LocalScheduler
from dmca.storage.array_file import ArrayFile
from tests.cluster import start_client
from tests.fault_tolerance.cases import thorough_only

PAIR = "paper", "word"


@pytest.fixture(scope="module")
def client():
    with start_client(processes=True, memory_limit="2GB", set_as_default=False) as client:
        yield client


@pytest.fixture(autouse=True)
def task_outcomes(monkeypatch, tmp_path):
    """Whether each read task succeeded. The workers keep another working directory."""
    outcomes, try_calls = [], edge_lists._ReadTasks.try_calls

    def record_outcomes(self, calls):
        results = try_calls(self, calls)
        outcomes.extend(result is not None for result in results)
        return results

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(edge_lists._ReadTasks, "try_calls", record_outcomes)
    monkeypatch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 130)
    monkeypatch.setattr("dmca.data.run_merge._MIN_RANGE_BYTES", 1)
    return outcomes


@pytest.fixture(params=["small domains", "large domains"])
def domain_size(request, monkeypatch):
    if request.param == "large domains":
        monkeypatch.setattr("dmca.data.name_checks._MAX_SPELLING_CHECK_NODES", 0)
        monkeypatch.setattr("dmca.data.distributed_index._MAX_TASK_BYTES", 10_000)
        monkeypatch.setattr("dmca.data.distributed_index._CLIENT_RUN_NAMES", 70)
        monkeypatch.setattr("dmca.storage.names.MAX_NAMES_PER_CHUNK", 64)
        monkeypatch.setattr("dmca.storage.names._CHUNK_TEXT_BYTES", 100)


def create_edges(seed=0, prefixes=("p", "é"), node_counts=(180, 20), edge_count=900):
    """Pairs repeat and weights are inexact, so that sums depend on the order of the rows."""
    rng = np.random.default_rng(seed)
    endpoints = (
        [f"{prefix}{index}" for index in rng.integers(count, size=edge_count)]
        for prefix, count in zip(prefixes, node_counts, strict=True)
    )
    weights = 10 * rng.random(edge_count)
    return pd.DataFrame(
        dict(zip(["source", "target", "weight"], [*endpoints, weights], strict=True))
    )


def split_rows(frame, count=3):
    return [frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), count)]


def write_parquet(frame, directory="edges"):
    Path(directory).mkdir()
    for index, part in enumerate(split_rows(frame)):
        part.to_parquet(f"{directory}/part.{index}.parquet", index=False)
    return directory


def write_text(frame):
    for index, part in enumerate(split_rows(frame)):
        part.to_csv(f"edges-{index}.csv", index=False)
    return "edges-*.csv"


def write_hive_parquet(frame):
    frame.assign(target=frame.target.str[:2]).to_parquet("edges", partition_cols=["target"])
    return "edges"


def convert_to_dask(frame):
    return dd.from_pandas(frame, npartitions=3)


def describe_import(*arguments, **options):
    """Return everything that an import produces, or its error message."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            data = MultiNetwork(*arguments, **options)
        except InputError as error:
            return str(error)
    store = data.store
    return {
        "warnings": [str(each.message) for each in caught if each.category is not ResourceWarning],
        "notes": data.notes,
        "names": {domain: names.tolist() for domain, names in data.names.items()},
        "partition": (store.block_sizes, store.test_statistics),
        "matrices": [
            (matrix.digest, matrix.dtype, matrix.total, matrix.norm, matrix.quantiles)
            for matrix in store.matrices.values()
        ],
        "chunk sizes": [min(len(names), names.chunk_size) for names in store.names.values()],
    }


def assert_same_import(client, *arguments, **options):
    expected = describe_import(*arguments, **options)
    with client.as_current():
        assert describe_import(*arguments, **options) == expected
    return expected


def assert_same_import_on_threads(*arguments):
    """Run the tasks that read and merge on threads, which is quicker than on the cluster."""

    @contextmanager
    def open_pool(matrices, scratch):
        with LocalScheduler() as scheduler:
            task_bytes = distributed_index._MAX_TASK_BYTES
            yield WorkerPool(scheduler, scratch.allocate_url(), task_bytes, 2)

    expected = describe_import(*arguments)
    with patch("dmca.data.ingest._open_pool_if_needed", open_pool):
        assert describe_import(*arguments) == expected
    return expected


@pytest.mark.parametrize("write", [write_parquet, write_hive_parquet, write_text, convert_to_dask])
@pytest.mark.slow_variants
def test_workers_read_partitioned_edge_lists(client, task_outcomes, write):
    result = assert_same_import(client, {PAIR: write(create_edges())})
    assert "rows used: 900" in result["notes"][0]
    assert len(task_outcomes) >= 3 and all(task_outcomes)


@pytest.mark.parametrize("domain_size", ["large domains"], indirect=True)
def test_partitioned_and_client_inputs_share_domains(client, task_outcomes, domain_size):
    papers = [f"p{index}" for index in range(200, 50, -1)]
    table = pd.DataFrame(np.arange(600).reshape(150, 4) % 3, papers, list("dcba"))
    links = {
        ("author", "paper"): create_edges(1, "ap", (9, 230), 300),
        PAIR: write_parquet(create_edges()),
        ("paper", "venue"): table,
    }
    networks = {"paper": write_text(create_edges(2, "pp", (250, 20)))}
    result = assert_same_import(client, links, networks)
    assert result["names"]["paper"][:151] == [*papers, "p0"]
    assert len(task_outcomes) == 6 and all(task_outcomes)


def test_client_reads_no_names_of_a_large_domain(client, monkeypatch):
    monkeypatch.setattr("dmca.data.name_checks._MAX_SPELLING_CHECK_NODES", 0)
    monkeypatch.setattr("dmca.storage.names.MAX_NAMES_PER_CHUNK", 16)
    lengths, read_range = [], ArrayFile.read_range

    def record_length(self, start, stop):
        lengths.append(stop - start)
        return read_range(self, start, stop)

    monkeypatch.setattr(ArrayFile, "read_range", record_length)
    with client.as_current():
        data = MultiNetwork({PAIR: write_parquet(create_edges())})
    assert data.sizes["word"] == 20 and max(lengths) == 1


def test_overlap_checks_span_workers_and_client(domain_size):
    link = write_parquet(create_edges())
    network = create_edges(1, "qq", (30, 30), 100)
    assert "shares no names" in assert_same_import_on_threads({PAIR: link}, {"paper": network})
    network.loc[5, "source"] = "p3"
    result = assert_same_import_on_threads({PAIR: link}, {"paper": network})
    assert "shares only 1 of" in result["warnings"][0]


def test_edge_lists_refer_to_unnamed_axes_by_index(domain_size):
    link = da.from_array(np.eye(120, 7), 50).map_blocks(sparse.csr_array)
    edges = create_edges(0, ("", ""), (120, 120))
    result = assert_same_import_on_threads({PAIR: link}, {"paper": write_parquet(edges)})
    assert result["names"]["paper"] == list(map(str, range(120)))
    edges.loc[700, "source"] = "120"
    message = assert_same_import_on_threads({PAIR: link}, {"paper": write_parquet(edges, "other")})
    assert "names others, such as '120'" in message


def test_r_aliases_are_merged():
    link = write_parquet(create_edges(0, ("HLA-", "w")))
    result = assert_same_import_on_threads({PAIR: link}, {"paper": create_edges(1, ["HLA."] * 2)})
    assert "R rewrote" in str(result["notes"])


@pytest.mark.parametrize("transpose", [False, True])
def test_workers_tile_sparse_dask_arrays(client, transpose):
    rng = np.random.default_rng(0)
    values = rng.random((230, 230)) * (rng.random((230, 230)) < 0.1)
    array = da.from_array(values, 120).map_blocks(sparse.csr_array)
    array = client.persist(array) if transpose else array
    expected = describe_import({PAIR: sparse.csr_array(values.T if transpose else values)})
    with client.as_current(), get_task_stream(client) as stream:
        result = describe_import({PAIR: File(array, transpose=transpose)})
    assert result["matrices"] == expected["matrices"]
    assert sum("dmca-shuffle" in str(task["key"]) for task in stream.data) == 4


def test_first_invalid_weight_of_a_dask_array_is_reported(client):
    values = np.eye(6)
    values[1, 4], values[5, 0] = np.inf, np.nan
    array = da.from_array(values, 3).map_blocks(sparse.csr_array)
    assert "inf between '1' and '4'" in assert_same_import(client, networks={"paper": array})


@pytest.mark.parametrize(
    ("write", "location"),
    [
        (write_parquet, "edges, row 451, column 'weight'"),
        (convert_to_dask, "row 451, column 'weight'"),
        (write_text, "edges-1.csv, line 152, column 'weight'"),
    ],
)
def test_first_error_keeps_its_location(client, write, location):
    edges = create_edges()
    edges.loc[[450, 800], "weight"] = np.inf
    assert location in assert_same_import(client, {PAIR: write(edges)})


@pytest.fixture
def small_text_ranges(monkeypatch):
    monkeypatch.setattr("dmca.io.text_ranges._RANGE_BYTES", 2000)
    monkeypatch.setattr(edge_lists, "_MAX_CLIENT_FILE_BYTES", 0)


def test_workers_share_one_text_file(client, task_outcomes, small_text_ranges):
    create_edges().to_csv("edges.csv", index=False)
    assert "rows used: 900" in assert_same_import(client, {PAIR: "edges.csv"})["notes"][0]
    assert len(task_outcomes) >= 3 and all(task_outcomes)


@pytest.mark.parametrize(
    ("title", "options", "is_split"),
    [
        ("", {"header": False}, True),
        ("A title\n\n", {"lineterminator": "\r\n", "encoding": "cp1252", "quoting": 1}, True),
        ("\ufeff# a comment\n", {"sep": " "}, True),
        ("", {"lineterminator": "\r"}, True),
        ("# source,target,weight\n", {"header": False}, False),
        ("", {"encoding": "utf-16"}, False),
    ],
)
def test_ranges_of_text_give_the_whole_file(
    task_outcomes, small_text_ranges, title, options, is_split
):
    encoding = options.get("encoding", "utf-8")
    with open("edges.txt", "w", encoding=encoding, newline="") as stream:
        stream.write(title)
        create_edges().to_csv(stream, index=False, **options)
    result = assert_same_import_on_threads({PAIR: File("edges.txt", encoding=encoding)})
    assert "rows used: 900." in result["notes"][0]
    assert all(task_outcomes) and (len(task_outcomes) > 1) == is_split


def test_text_is_read_as_a_whole_if_a_range_fails(task_outcomes, small_text_ranges):
    edges = create_edges().drop_duplicates(["source", "target"], ignore_index=True)
    edges.assign(remark="a\np1,w1,2,b\nc").to_csv("quoted.csv", index=False)
    result = assert_same_import_on_threads({PAIR: "quoted.csv"})
    assert f"rows used: {len(edges)}." in result["notes"][0] and not all(task_outcomes)
    edges.to_csv("edges.csv", index=False, header=False)
    result = assert_same_import_on_threads({PAIR: File("edges.csv", skip=500)})
    assert f"rows used: {len(edges) - 500}." in result["notes"][0]
    edges.loc[[450, 700], "weight"] = np.inf
    edges.to_csv("edges.csv", index=False)
    assert "line 452" in assert_same_import_on_threads({PAIR: "edges.csv"})


def test_checks_cover_all_partitions(task_outcomes):
    edges = create_edges().drop_duplicates(["source", "target"])
    totals = edges.groupby("source", as_index=False).weight.sum().assign(target="Total")
    link = write_parquet(pd.concat([edges, totals]))
    assert "holds the totals" in assert_same_import_on_threads({PAIR: link})
    assert "rows used" in str(
        assert_same_import_on_threads({PAIR: File(link, drop="Total")})["notes"]
    )
    assert "no column or node" in assert_same_import_on_threads({PAIR: File(link, drop="absent")})
    tissues = pd.concat([edges.assign(tissue=tissue) for tissue in ("liver", "lung", "skin")])
    link = File(write_parquet(tissues, "tissues"), weight="weight")
    assert "'tissue' tells apart" in assert_same_import_on_threads({PAIR: link})
    assert all(task_outcomes)


def test_first_edges_are_checked_after_empty_partitions(task_outcomes):
    edges = create_edges()
    edges.loc[350, "source"] = "1-Mar"
    edges.loc[:299, "weight"] = 0
    frame = convert_to_dask(edges)
    result = assert_same_import_on_threads({PAIR: frame[frame.weight > 0]})
    assert "some names are dates" in result["warnings"][0] and all(task_outcomes)


def test_name_accepted_in_an_earlier_partition_stays_accepted():
    edges = create_edges()
    edges.loc[[3, 4], "target"] = "NA", "null"  # two placeholders together are names
    edges.loc[400, "target"] = edges.loc[700:800, "target"] = "NA"
    assert "NA" in assert_same_import_on_threads({PAIR: write_parquet(edges)})["names"]["word"]


@pytest.mark.parametrize("write", [write_parquet, convert_to_dask])
def test_repeated_test_across_partitions_keeps_its_maximum(write):
    edges = create_edges().rename(columns={"weight": "pvalue"})
    edges["pvalue"] /= 10
    edges.loc[299:300, ["source", "target"]] = "rs1", "gene"
    result = assert_same_import_on_threads({PAIR: write(edges)})
    assert result["partition"][1] == (PAIR,)


@pytest.mark.slow
def test_client_reads_what_workers_cannot_access(client, task_outcomes, tmp_path):
    location = f"memory://{tmp_path.name}"  # each process has its own
    for index, part in enumerate(split_rows(create_edges())):
        part.to_csv(f"{location}/edges-{index}.csv", index=False)
    assert_same_import(client, {PAIR: f"{location}/edges-*.csv"})
    assert task_outcomes == [False] * 3
    link = write_parquet(create_edges())
    assert_same_import(client, {PAIR: link}, scratch=f"{location}/scratch")
    assert len(task_outcomes) == 3
    result = assert_same_import(client, {PAIR: link}, store=f"{location}/a.zarr", overwrite=True)
    assert "rows used: 900" in result["notes"][0] and task_outcomes[3:] == [True] * 3


def test_import_leaves_no_scratch_files(client, tmp_path):
    with client.as_current():
        MultiNetwork({PAIR: write_parquet(create_edges())}, store="a.zarr", scratch="scratch")
    assert not list((tmp_path / "scratch").iterdir())


@thorough_only
def test_import_survives_the_loss_of_a_worker(client, monkeypatch):
    def restart_and_merge(*arguments):
        client.restart_workers(list(client.nthreads())[:1])
        return MergedRuns(*arguments)

    link = write_parquet(create_edges())
    expected = describe_import(networks={"paper": link})
    monkeypatch.setattr("dmca.data.distributed_index.MergedRuns", restart_and_merge)
    with client.as_current():
        assert describe_import(networks={"paper": link}) == expected


@pytest.mark.parametrize("node_counts", [(180, 20), (50, 20)], ids=["sparse", "table"])
def test_workers_import_signed_edges(client, node_counts):
    edges = create_edges(node_counts=node_counts)
    edges["weight"] -= 5
    result = assert_same_import(client, {PAIR: write_parquet(edges)})
    assert "read as real values" in result["notes"][-1]
    assert ("unobserved" in result["notes"][-1]) == (node_counts == (50, 20))


def test_workers_import_missing_cells(client):
    values = np.random.default_rng(0).poisson(3, (300, 20)) - 1
    link = File(da.from_array(values, 100), missing=-1)
    result = assert_same_import(client, {PAIR: link}, store="store", overwrite=True)
    assert f"{(values < 0).sum()} missing cells" in result["notes"][-1]
