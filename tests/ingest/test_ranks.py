import json
import sys

from helpers import make_topical_documents, run_covey, run_mpi
from samples import make_jsonl, make_sgml, read_stored_bytes

import covey

MPI_SCRIPT = """
import sys, covey, covey.ingest.pipeline
from covey.formats import streams
from covey.ingest import batch, scheduling, shared_files, spools, writing
shared_files.PAGE_ALIGNMENT, writing._MIN_BATCHES_PER_ROUND = 256, 2
spools._MAX_BUFFERED_BYTES, spools._EXCHANGE_INTERVAL_SECONDS = 3000, 0
batch.BATCH_BYTES, scheduling.BATCH_BYTES, streams.CHUNK_BYTES = 2000, 2000, 701
from mpi4py import MPI
directory = sys.argv[1]
for size in range(1, 5):
    comm = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank < size)
    if MPI.COMM_WORLD.rank < size:
        for name in ("many", "repeats", "one.jsonl", "tiny.jsonl", "m.mat"):
            output = f"{directory}/{size}/{name}"
            covey.ingest(f"{directory}/{name}", output, comm=comm, threads=size % 2 + 1, skip_bad=True)
        covey.ingest(f"{directory}/many", f"{directory}/{size}/tiny.jsonl", append=True, comm=comm, skip_bad=True)
        covey.ingest([("a", "cats")], f"{directory}/{size}/python", comm=comm)
"""


def test_stored_bytes_are_independent_of_rank_count(tmp_path):
    documents = make_topical_documents(300, topics=30)
    for index, document in enumerate(documents):
        document["text"] += f" “Running”—runs{index % 7}’s café{index}"
        document |= {"day": f"{index % 30}/02/2020", f"field{index // 90}": [index, "x"][: index % 3]}
    for name in ("many", "repeats", "1", "2", "3", "4"):
        (tmp_path / name).mkdir()
    for part in range(9):
        (tmp_path / f"many/{part}").write_text(
            make_sgml(documents[part::9] + documents[:2]).replace("<TEXT>", f"<DATE>91051{part}</DATE><TEXT>")
            + "<DOC>"
        )
        # Whole batches are dropped from this source, so its text has to be copied from the spool.
        (tmp_path / f"repeats/{part}").write_text(make_sgml(documents[part // 2 :: 9]))
    (tmp_path / "one.jsonl").write_text(make_jsonl(documents))
    (tmp_path / "tiny.jsonl").write_text(make_jsonl([{"id": "x", "text": "café1 zebra"}]))
    (tmp_path / "m.mat").write_text("1 2 1\n2 3\n")
    run_mpi(4, sys.executable, "-m", "mpi4py", "-c", MPI_SCRIPT, tmp_path)
    expected, *multi_rank_results = (read_stored_bytes(tmp_path / str(size)) for size in range(1, 5))
    assert multi_rank_results == [expected] * 3
    assert len(covey.Collection(tmp_path / "4/tiny.jsonl")) == 301
    assert len(covey.Collection(tmp_path / "4/repeats")) == sum(index % 9 < 5 for index in range(300))
    assert covey.Collection(tmp_path / "4/many").date_field == "date"
    assert covey.Collection(tmp_path / "4/one.jsonl").date_field == "day"


def test_output_that_a_rank_cannot_see_is_refused_on_every_rank(tmp_path):
    script = """
import sys, covey, pytest
from mpi4py import MPI
from covey.ingest import shared_files
comm = MPI.COMM_WORLD
if comm.rank:
    initialize = shared_files.SharedFiles.__init__
    shared_files.SharedFiles.__init__ = lambda self, paths, *arguments: initialize(
        self, [path.with_name("missing") for path in paths], *arguments
    )
with pytest.raises(covey.InputError, match="rank 1 does not see the files"):
    covey.ingest([("a", "cats")], sys.argv[1], comm=comm)
"""
    run_mpi(2, sys.executable, "-m", "mpi4py", "-c", script, tmp_path / "c")
    assert not list(tmp_path.iterdir())


def test_error_on_non_root_rank_aborts_job(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/a").write_text(
        make_sgml({"id": index, "text": "cat " * 200} for index in range(3000))
    )
    (tmp_path / "source/b").write_text(
        make_sgml({"id": -index, "text": "dog " * 200} for index in range(1, 3000)) + "<DOC>"
    )
    arguments = "ingest", tmp_path / "source", "-o", tmp_path / "c", "--ranks", 2
    assert run_covey(*arguments, expect_success=False).stderr.count("never closed") == 1
    assert not (tmp_path / "c").exists()
    assert json.loads(run_covey(*arguments, "--skip-bad", "--json").stdout)["documents"] == 5999
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c", "source"]
