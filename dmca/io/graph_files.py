"""GraphML, GEXF and GML files, parsed by networkx."""

import io
import re
from dataclasses import replace
from typing import IO, Any

from dmca.errors import InputError
from dmca.io.file import File
from dmca.io.graphs import Graph, convert_graph, rename_nodes
from dmca.io.opening import open_binary, open_text, translate_parse_errors

GRAPH_FORMATS = {"graphml": "GraphML", "gexf": "GEXF", "gml": "GML"}  # by suffix
MAX_GRAPH_BYTES = 2**28  # after decompression; networkx holds many times the file's size
_SERIAL_ID = re.compile(r"n?\d+")
_GML_TOKEN = re.compile(r'"[^"]*"|#.*|(?<![\w.])(\d+)([eE][+-]?\d+)\b|(\bgraph\s*\[)')


def read_graph_file(file: File, format_name: str) -> Graph:
    """Load `file.source` as one of `GRAPH_FORMATS`.

    The nodes are named by their ids. Ids that are serial numbers, as igraph, Gephi and Cytoscape
    write them, give way to the attribute `name` or `label`.
    """
    path = file.source
    with translate_parse_errors(path, format_name):
        if format_name == "GML":
            with open_text(path, file.encoding) as text:
                parsed = _parse_gml(_read_bounded(text, path))
        else:
            file.reject_options(["encoding"], path, "XML, which declares its encoding")
            with open_binary(path) as stream:
                parsed = _parse_xml(io.BytesIO(_read_bounded(stream, path)), format_name, path)
        graph = convert_graph(parsed, file.weight, path)
        graph = replace(graph, description=f"{format_name}, {graph.description}")
        if not all(_SERIAL_ID.fullmatch(str(node)) for node in parsed):
            return graph
        return rename_nodes(
            graph, ("name", "label") if format_name == "GraphML" else ("label", "name")
        )


def _read_bounded(stream: IO[Any], path: str) -> Any:
    blocks = [stream.read(2**20)]
    while block := stream.read(2**20):
        blocks.append(block)
        if len(blocks) * 2**20 > MAX_GRAPH_BYTES:
            raise InputError(
                f"{path} is larger than {MAX_GRAPH_BYTES // 2**20} MiB, the limit for a graph file "
                "that is loaded into memory. Export it as an edge list, which is streamed."
            )
    return blocks[0][:0].join(blocks)


def _parse_xml(stream: IO[bytes], format_name: str, path: str) -> Any:
    import networkx as nx

    if format_name == "GEXF":
        return nx.read_gexf(stream)
    if len(re.findall(rb"<graph[\s>]", content := stream.read())) > 1:
        raise InputError(f"{path} holds several or nested graphs. Save one graph per file.")
    return nx.read_graphml(io.BytesIO(content), force_multigraph=True)


def _parse_gml(text: str) -> Any:
    """Parse GML with two corrections for the files of other programs.

    networkx reads `1e-05` as the integer 1 followed by a key `e`, and rejects parallel edges unless
    the graph has the key `multigraph`, which only networkx writes.
    """
    import networkx as nx

    def correct_token(match: re.Match[str]) -> str:
        mantissa, exponent, graph_start = match.groups()
        if graph_start:
            return f"{graph_start} multigraph 1 "
        return f"{mantissa}.0{exponent}" if mantissa else match[0]

    return nx.parse_gml(_GML_TOKEN.sub(correct_token, text), label=None)
