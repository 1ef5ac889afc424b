"""Run on each rank: every stage, on inputs with ties and on one smaller than the job."""

import json
import pickle
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from mpi4py import MPI
from scipy import sparse

import covey
from covey.cluster import (
    bisecting,
    buckshot,
    cluster_sums,
    live_sums,
    member_exchange,
    merging,
    nearest,
    partition,
    shortlist,
)
from covey.cluster.hac.matrix_free import means
from covey.cluster.sampling import SampleSpec
from covey.cluster.splitting import SplitSpec
from covey.options import LINKAGES, PRESETS

sys.path.insert(0, str(Path(__file__).parents[1]))
from helpers import make_edge_case_rows, make_topical_documents

comm = MPI.COMM_WORLD
output_directory = Path(sys.argv[1])
results = {}
merging.MAX_MATRIX_CLUSTERS = 60
means._MIN_DIVIDED_PAIRS = 3
split_spec = SplitSpec(sample_size=40, pass_count=3)
bisecting._SPLIT_SPEC = bisecting._SAMPLE_SPLIT_SPEC = partition._SPLIT_SPEC = split_spec


def record_run(name, run):
    assert len(run.ranks) == comm.size and all(
        (rank["messages"] > 0) == (comm.size > 1) for rank in run.ranks
    )
    results[name] = run.name, run.labels, run.cosines, run.linkage, run.merge_values


def ingest_documents(path, documents, **options):
    source = output_directory / f"{path.name}-{len(documents)}.jsonl"
    if comm.rank == 0:
        source.write_text("".join(json.dumps(document) + "\n" for document in documents))
    comm.Barrier()
    return covey.ingest(source, path, comm=comm, **options)


for document_count, k in ((400, 12), (3, 2)):
    documents = make_topical_documents(document_count + 30)
    documents[1]["text"], documents[1]["title"] = "", ""
    collection = ingest_documents(output_directory / f"c{document_count}", documents[:document_count])
    results[f"{document_count} counts"] = collection.counts().toarray(), collection.docnos, collection.terms
    # The small memory makes every pass stream.
    for preset in PRESETS:
        record_run(
            f"{document_count} {preset}",
            covey.cluster(collection, k=k, preset=preset, name=preset, memory="40K", comm=comm),
        )
    record_run(
        f"{document_count} bisecting", covey.cluster(collection, "bisecting", k=k, refine=True, comm=comm)
    )
    max_size = document_count // k + 4
    bounded_run = covey.cluster(collection, k=k, max_size=max_size, name="bounded", memory="40K", comm=comm)
    record_run(f"{document_count} bounded", bounded_run)
    for linkage in LINKAGES:
        record_run(
            f"{document_count} {linkage}",
            covey.cluster(collection, "hac", k=k, linkage=linkage, name=linkage, comm=comm),
        )
    for order in ("file", "random"):
        run = covey.cluster(collection, "single-pass", threshold=0.3, order=order, name=order, comm=comm)
        record_run(f"{document_count} {order}", run)
    for linkage in ("single", "average"):
        record_run(
            f"{document_count} hierarchy {linkage}",
            covey.hierarchy(collection, "file", linkage=linkage, comm=comm),
        )
    record_run(f"{document_count} cut", covey.cut(collection, "average", 2, comm=comm))
    record_run(f"{document_count} within", covey.cluster(collection, k=2, within="fast:0,1", comm=comm))
    extended_collection = ingest_documents(collection.path, documents[document_count:], append=True)
    for name in ("file", "fast"):
        record_run(f"{document_count} update {name}", covey.update(extended_collection, name, comm=comm))

# Lower the thresholds, so that this small input is sampled and searched with shortlists.
collection = covey.Collection(output_directory / "c400")
sample_spec = SampleSpec(documents_per_cluster=8, entry_count=0)
with (
    patch.object(shortlist, "MAX_EXHAUSTIVE_CLUSTERS", 14),
    patch.object(merging, "MAX_MATRIX_CLUSTERS", 1),
    patch.object(bisecting, "_SAMPLE_SPEC", sample_spec),
    patch.dict(buckshot._SCHEDULES, tight=buckshot._SCHEDULES["tight"]._replace(sample=sample_spec)),
):
    for method, k in (("buckshot", 6), ("buckshot", 20), ("bisecting", 20)):
        record_run(f"sampled {method} {k}", covey.cluster(collection, method, k=k, comm=comm))

# Lower the thresholds, so that the sums are sent in blocks, sharded by term, quantized and pruned.
with (
    patch.object(member_exchange, "_ENTRIES_PER_BLOCK", 500),
    patch.object(cluster_sums, "_TERMS_PER_BLOCK", 2),
    patch.object(live_sums, "_MAX_BATCH_SIZE", 50),
    patch.object(nearest, "_MIN_LARGE_ENTRIES", 0),
    patch.object(merging, "_MIN_PRUNED_ENTRIES", 0),
):
    record_run("quantized", covey.cluster(collection, k=34, memory="40K", comm=comm))
    X = sparse.random_array((300, 2000), density=0.01, rng=0)
    results["quantized postings"] = covey.Buckshot(70, preset="fast", comm=comm).fit(X).labels_

for kind in ("signed", "ties", "near copies", "near ties", "islands"):
    X = sparse.csr_array(make_edge_case_rows(kind, 300, 0))
    for linkage in ("average", "single"):
        for engine in ("matrix", "matrix-free"):
            tree = covey.HAC(5, linkage=linkage, engine=engine, comm=comm).fit(X)
            results[f"{kind} {linkage} {engine}"] = tree.linkage_matrix_, tree.labels_
    results[f"{kind} single-pass"] = covey.SinglePass(0.6, batch_size=40, comm=comm).fit(X).labels_

X = make_edge_case_rows("signed", 90, 0) * 10.0 ** np.random.default_rng(0).uniform(-60, 60, (90, 1))
results["mixed scales"] = covey.SinglePass(0.6, comm=comm).fit(X).labels_

(output_directory / f"{comm.rank}.pickle").write_bytes(pickle.dumps(results))
