"""The state of the matrix engine's merge loop.

Each rank owns some clusters, and stores their similarities to all clusters as its columns of `matrix`.
A cluster uses the row of one of its leaves, which is the same on every rank. Node IDs ascend in order of
creation, so a "newer" cluster has a larger ID.

A merge writes only the new cluster's row, which is contiguous. So an entry is current if its row's cluster
is newer than its column's, or both are leaves, and each pair is tracked by its newer cluster.

Pairs are ordered by a key: the linkage's similarity, which for `cathey` and `cohesion` is derived from
the matrix entry.

The state is a few arrays of records, and each function takes only those that it uses, because numba's compile
time and call overhead grow with the number of arrays that are passed.
"""

from typing import Any, NamedTuple

import numpy as np

from covey.cluster.hac.matrix.tournament_tree import allocate_tournament_tree
from covey.kernels.indexing import Array
from covey.kernels.simd import SIMD_WIDTH
from covey.options import LINKAGES
from covey.runtime.communicator import Communicator

AVERAGE, CATHEY, COHESION, SINGLE, COMPLETE = range(5)
assert LINKAGES == ("average", "cathey", "cohesion", "single", "complete")

NO_NODE = 2**31 - 1  # The node ID of a row or column without a cluster.
CATHEY_SCALE = 2.0**90  # Multiplies the scales of `cathey`, which would underflow in float32.

# The float64 fields of a proposed pair. Of two equal keys, the larger `TIE_BREAKER` is better.
PROPOSAL_FIELD_COUNT = 5
KEY, TIE_BREAKER, NEWER_ROW, OLDER_ROW, ENTRY = range(PROPOSAL_FIELD_COUNT)

Record = Any  # An element of a structured array. Kernels access its fields as attributes.

_STATUS_DTYPE = np.dtype(
    [
        ("linkage", np.int64),  # An index into `LINKAGES`.
        ("has_negative_weights", np.int64),
        ("rank", np.int64),
        ("rank_count", np.int64),
        ("merge_count", np.int64),
        ("batch_size", np.int64),  # The pairs of the current batch.
        ("batch_limit", np.int64),  # The most pairs that the next batch may have.
        ("proposal_count", np.int64),  # The pairs that each rank has proposed.
    ]
)
_CLUSTER_DTYPE = np.dtype(
    [
        ("size", np.float64),  # The document count or, for `cohesion`, the norm of the vector sum.
        ("scale", np.float64),  # For `cathey`, the factor that the row's entries omit.
        ("node", np.int32),
        ("synced_node", np.int32),  # The newest node for which the row's entries are current.
        ("owner_rank", np.int32),
        ("column", np.int32),  # Valid only on the owner rank.
        # The nearest older cluster among this rank's columns. It is stale if that cluster has merged.
        ("neighbour_key", np.float64),
        ("neighbour_row", np.int32),
        ("neighbour_node", np.int32),
    ]
)
_RANK_DTYPE = np.dtype(
    [
        ("load", np.int64),  # The clusters that the rank owns.
        ("merged_count", np.int64),  # Those that are not leaves.
        ("next_proposal", np.int64),  # The index of its best proposal that is not in the batch.
    ]
)
_MERGED_CLUSTER_DTYPE = np.dtype([("node", np.uint32), ("row", np.uint32), ("column", np.uint32)])
_BATCH_ROW_DTYPE = np.dtype(
    [
        ("row", np.int64),
        ("owner_rank", np.int64),
        ("column", np.int64),
        ("key", np.float64),  # Of the pair, as is `entry`.
        ("entry", np.float64),
        # The first index in this rank's merged clusters whose entry is stale, and the offset that maps
        # such an index into the exchange buffer.
        ("first_stale", np.int64),
        ("base_offset", np.int64),
    ]
)
_MERGE_DTYPE = np.dtype(
    [
        ("newer_row", np.int64),
        ("older_row", np.int64),
        ("newer_node", np.int64),
        ("older_node", np.int64),
        ("key", np.float64),
        ("update_count", np.int64),  # The nearest neighbours that this rank recomputed.
    ]
)


class Columns(NamedTuple):
    """The clusters that this rank owns, indexed by column. The arrays are separate for SIMD scans."""

    nodes: Array
    rows: Array
    factors: Array  # Float32 sizes or, for `cathey`, scales times `CATHEY_SCALE`.
    keys: Array  # A buffer for the keys of one row.


class MergeState(NamedTuple):
    """Everything that the merge loop reads and writes on one rank."""

    statuses: Array  # One element, which is `status`.
    matrix: Array
    clusters: Array  # By row.
    columns: Columns
    tree: Array  # A tournament tree of the rows, ordered by `neighbour_key`.
    ranks: Array
    merged_clusters: Array  # Shape (rank_count, width): each rank's clusters but the leaves, oldest first.
    batch: Array  # Disjoint pairs, best first. Row 2i is the newer cluster of pair i, and 2i + 1 the older.
    history: Array  # By merge.
    # The messages. For an allreduce, each rank writes its own values, and zeros in the other elements.
    proposals: Array  # Shape (max_batch_size, rank_count, PROPOSAL_FIELD_COUNT).
    exchange_buffer: Array  # The current values of the batch rows' stale entries.
    exchange_boundaries: Array  # Between the ranks' ranges of `exchange_buffer`.
    # A flag per pair, set if a competing pair may be better; then the batch rows' submatrix. If no batch
    # needs validation, this is None, and the validation is not compiled.
    checks: Array | None

    @property
    def status(self) -> Record:
        return self.statuses[0]


def allocate_state(
    matrix: Array,
    sizes: Array,
    linkage: str,
    has_negative_weights: bool,
    merge_count: int,
    max_batch_size: int,
    comm: Communicator,
) -> MergeState:
    """Return a state with one cluster per row of `matrix`, whose nearest neighbours are not yet computed."""
    leaf_count = len(matrix)
    width = matrix.shape[1] // SIMD_WIDTH * SIMD_WIDTH
    rows = np.arange(leaf_count)
    local_rows = rows[comm.rank :: comm.size]

    statuses = np.zeros(1, _STATUS_DTYPE)
    status = statuses[0]
    status["linkage"], status["has_negative_weights"] = LINKAGES.index(linkage), has_negative_weights
    status["rank"], status["rank_count"], status["batch_limit"] = comm.rank, comm.size, 1
    clusters = np.zeros(leaf_count, _CLUSTER_DTYPE)
    clusters["size"], clusters["scale"] = sizes, 1
    clusters["node"], clusters["synced_node"] = rows, leaf_count - 1
    clusters["column"], clusters["owner_rank"] = np.divmod(rows, comm.size)
    ranks = np.zeros(comm.size, _RANK_DTYPE)
    ranks["load"] = np.bincount(clusters["owner_rank"], minlength=comm.size)
    column_nodes = np.full(width, NO_NODE, np.int32)
    column_nodes[: len(local_rows)] = local_rows
    factors = np.ones(width, np.float32)
    factors[: len(local_rows)] = CATHEY_SCALE if linkage == "cathey" else sizes[local_rows]
    needs_validation = max_batch_size > 1 or linkage == "average"
    return MergeState(
        statuses=statuses,
        matrix=matrix,
        clusters=clusters,
        columns=Columns(column_nodes, column_nodes.copy(), factors, np.empty(width, np.float32)),
        tree=allocate_tournament_tree(leaf_count),
        ranks=ranks,
        merged_clusters=np.zeros((comm.size, width), _MERGED_CLUSTER_DTYPE),
        batch=np.zeros(2 * max_batch_size, _BATCH_ROW_DTYPE),
        history=np.zeros(merge_count, _MERGE_DTYPE),
        proposals=np.zeros((max_batch_size, comm.size, PROPOSAL_FIELD_COUNT)),
        exchange_buffer=np.empty(max_batch_size * leaf_count, np.float32),
        exchange_boundaries=np.zeros(comm.size + 1, np.int64),
        checks=np.zeros(max_batch_size + 4 * max_batch_size**2, np.float32) if needs_validation else None,
    )
