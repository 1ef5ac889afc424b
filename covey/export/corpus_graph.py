"""The neighbour graph, in the layout of pyterrier-adaptive's `NpTopKCorpusGraph`."""

import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
lazy from npids import Lookup

from covey.errors import InputError
from covey.export.directories import write_export_directory
from covey.export.request import ExportRequest
from covey.search.neighbour_graph import load_neighbour_graph


def export_corpus_graph(request: ExportRequest) -> list[Path]:
    """Write a directory that `pyterrier.Artifact.load` opens."""
    if find_spec("npids") is None:
        raise InputError(
            f"{request.output}: a corpus graph needs the package npids. Run: pip install 'covey[pyterrier]'"
        )
    collection = request.collection
    with write_export_directory(request) as directory:
        neighbours, cosines = load_neighbour_graph(collection, request.context)
        # pyterrier-adaptive represents a missing neighbour as an edge to the document itself, with weight 0.
        is_missing = neighbours < 0
        edges = np.where(is_missing, np.arange(len(collection))[:, None], neighbours)
        edges.astype("<u4").tofile(directory / "edges.u32.np")
        np.where(is_missing, 0, cosines).astype("<f2").tofile(directory / "weights.f16.np")
        Lookup.build(collection.docnos, directory / "docnos.npids", return_self=False)
        metadata = {
            "type": "corpus_graph",
            "format": "np_topk",
            "package_hint": "pyterrier-adaptive",
            "doc_count": len(collection),
            "k": edges.shape[1],
        }
        (directory / "pt_meta.json").write_text(json.dumps(metadata), encoding="utf-8")
    return [request.output]
