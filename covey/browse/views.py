"""Scatter/Gather: cluster the documents, select some clusters, and cluster their documents again.

Cutting, Karger, Pedersen and Tukey (1992), "Scatter/Gather: A Cluster-based Approach to Browsing
Large Document Collections".
"""

from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from covey.browse.captions import ClusterCaptions
from covey.browse.cluster_view import View
from covey.browse.tree import Branch, Tree
from covey.browse.view_spec import DEFAULT_K, ROOT, ViewSpec
from covey.cluster.job import Job
from covey.cluster.pipeline import fit_run
from covey.describe.descriptions import describe_sums
from covey.errors import InputError
from covey.index.collection import Collection
from covey.index.filters import select_documents
from covey.index.representations import require_embeddings
from covey.index.runs import OUTSIDE, Run, VectorSpec, get_run_path, load_run, open_run_vectors
from covey.kernels.group_sums import compute_group_dots, sum_rows
from covey.kernels.sparse_rows import SparseRows, wrap_csr
from covey.options import WEIGHTINGS
from covey.runtime.context import ExecutionContext
from covey.search.searcher import Searcher

MAX_QUERY_RESULTS = 500
OUTLIERS_NAME = "Outliers between the branches"
_UNSAVED_RUN_NAME = "(unsaved)"  # No stored run can have it, so no cache entry of one is overwritten.


class EmptySelectionError(InputError):
    """No selected document has a term by which to cluster it."""


def _build_branch_names(run: Run, labels: NDArray[np.int32], branch_count: int) -> dict[int, str]:
    """Return the names of the outliers, and of each branch that equals a renamed cluster of `run`."""
    sizes = np.bincount(labels[labels >= 0])
    names = {}
    for cluster, name in run.custom_names.get(run.level, {}).items():
        branches = labels[run.labels == cluster]
        if branches[0] >= 0 and sizes[branches[0]] == len(branches) and (branches == branches[0]).all():
            names[branches.item(0)] = name
    return names | ({branch_count: OUTLIERS_NAME} if len(sizes) > branch_count else {})


class ScatterGather:
    """A collection opened for browsing, with its vectors in memory and a cache of recent views.

    Parameters
    ----------
    collection : Collection, str or Path
    threads : int, optional
        The number of threads, by default one per available core.

    Examples
    --------
    >>> session = covey.ScatterGather("news")
    >>> view = session.search("oil prices").gather([3, 7], k=12)
    >>> view.clusters(), view.csv(), view.save("oil")
    """

    def __init__(self, collection: Collection | str | Path, threads: int | None = None) -> None:
        self.collection = Collection.open(collection)
        self.context = ExecutionContext(threads)
        # Each cache key includes the run file's version, so a replaced run is loaded again.
        self._run_cache = lru_cache(64)(lambda name, version: load_run(self.collection, name))
        self._tree_cache = lru_cache(8)(lambda name, version: Tree(self.get_stored_run(name)))
        self._view_cache = lru_cache(64)(lambda spec, version: self._build_view(spec))
        self._vector_cache = lru_cache(3)(self._load_vectors)
        self._select_documents = lru_cache(16)(partial(select_documents, self.collection))
        self._ranking_cache = lru_cache(16)(self._rank_documents)
        self.get_column = cache(self.collection.read_column)

    def run(self, name: str, level: int | None = None, parent: int | None = None) -> View:
        """Return the clusters of a stored run.

        Parameters
        ----------
        name : str
            The name of the run.
        level : int, optional
            The level, by default the run's default level.
        parent : int, optional
            Include only the children of this cluster of the previous level.
        """
        return self.get_view(ViewSpec(run=name, level=level, parent=parent))

    def branches(self, name: str, node: int = ROOT, k: int = DEFAULT_K) -> View:
        """Return the branches under a node of a run's tree, then one cluster of outliers if it has any.

        Parameters
        ----------
        name : str
            A stored run that has a tree.
        node : int, default=-1
            A node, numbered as in a SciPy linkage array, or -1 for the root.
        k : int, default=12
            The maximum number of branches, from 2 to 100.
        """
        return self.get_view(ViewSpec(run=name, node=node, k=k))

    def search(self, query: str, k: int = DEFAULT_K) -> View:
        """Return the top 500 documents for `query` by BM25, scattered into `k` clusters."""
        return self.get_view(ViewSpec(query=query, k=k))

    def scatter(self, k: int = DEFAULT_K) -> View:
        """Return the whole collection, scattered into `k` clusters."""
        return self.get_view(ViewSpec(k=k))

    def get_view(self, spec: ViewSpec) -> View:
        """Return the view that `spec` describes. The result is deterministic."""
        return self._view_cache(spec, self._get_run_version(spec.run))

    def get_stored_run(self, name: str) -> Run:
        return self._run_cache(name, self._get_run_version(name))

    def get_tree(self, name: str) -> Tree:
        return self._tree_cache(name, self._get_run_version(name))

    def rank_documents(
        self, query: str, where: tuple[str, ...] = ()
    ) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Return the positions and scores of the top `MAX_QUERY_RESULTS` documents that satisfy `where`."""
        return self._ranking_cache(query, where)

    def compute_cosines(self, run: Run) -> NDArray[np.float32]:
        """Return each document's cosine with the centroid of its cluster in `run`, or 0 if it has none."""
        rows, sums = self._sum_clusters(run)
        dots = compute_group_dots(rows, run.labels, sums, self._get_column_count(run), self.context.pool)
        norms = np.sqrt(sums.compute_squared_norms())
        return (dots / norms[np.maximum(run.labels, 0)]).astype(np.float32)

    def neighbours(self, position: int, k: int = 10) -> list[tuple[int, float]]:
        """Return (position, tf-idf cosine) for a document's nearest neighbours, most similar first.

        Parameters
        ----------
        position : int
            The document's position in the collection.
        k : int, default=10
            The maximum number of neighbours. Documents with a cosine of 0 are omitted.
        """
        vectors = self._get_vectors(self._default_vector_spec)
        # For a single row, one product is cheaper than indexing it for the similarity kernel.
        cosines = vectors @ vectors[[position]].toarray().ravel()
        cosines[position] = 0
        threshold = np.partition(cosines, -k)[-k] if k < len(cosines) else 0
        candidates = np.flatnonzero((cosines >= threshold) & (cosines > 0))
        neighbours = candidates[np.argsort(-cosines[candidates], kind="stable")][:k]
        return list(zip(neighbours.tolist(), cosines[neighbours].tolist(), strict=True))

    @cached_property
    def _default_vector_spec(self) -> VectorSpec:
        return VectorSpec(WEIGHTINGS[0], len(self.collection))

    @cached_property
    def _searcher(self) -> Searcher:
        return Searcher(self.collection, threads=1)

    def _get_run_version(self, name: str | None) -> tuple[int, int] | None:
        """Return the inode and modification time of the run's file, or None if it has none."""
        if name is None or not (path := get_run_path(self.collection, name)).exists():
            return None
        status = path.stat()
        return status.st_ino, status.st_mtime_ns

    def _rank_documents(
        self, query: str, where: tuple[str, ...]
    ) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        top = len(self.collection) if where else MAX_QUERY_RESULTS
        ranking = self._searcher.rank([query], top)
        documents, scores = ranking.documents[0], ranking.scores[0]
        is_hit = np.isin(documents, self._select_documents(where)) if where else documents >= 0
        hits = np.flatnonzero(is_hit)[:MAX_QUERY_RESULTS]
        return documents[hits], scores[hits]

    def _get_vectors(self, vector_spec: VectorSpec) -> csr_array:
        row_count = len(self.collection)
        # Appended documents may be embedded during the session, so `row_count` is part of the cache key.
        if vector_spec.representation != "terms":
            row_count = min(row_count, require_embeddings(self.collection, 0).row_count)
        return self._vector_cache(vector_spec, row_count)

    def _load_vectors(self, vector_spec: VectorSpec, row_count: int) -> csr_array:
        positions = np.arange(row_count) if row_count < len(self.collection) else None
        vectors = open_run_vectors(self.collection, vector_spec, positions, pool=self.context.pool)
        return vectors.load_rows(self.context).to_csr(vectors.term_count)

    def _get_column_count(self, run: Run) -> int:
        return self._get_vectors(run.vector_spec).shape[1]

    def _build_view(self, spec: ViewSpec) -> View:
        if spec.run is None and not spec.steps:
            if spec.query is None:
                members: NDArray[Any] = self._select_documents(spec.where)
            else:
                members = np.sort(self.rank_documents(spec.query, spec.where)[0])
            return self._cluster_documents(spec, members, self._default_vector_spec)
        if spec.where:
            view = self.get_view(replace(spec, where=()))
            return self._restrict_view(view, spec, self._select_documents(spec.where))
        if spec.run is None or spec.steps:
            source = self.get_view(spec.truncate_steps(len(spec.steps) - 1))
            members = source.select_members(spec.steps[-1].clusters)
            return self._cluster_documents(spec, members, source.run.vector_spec)
        stored_run = self.get_stored_run(spec.run)
        if spec.node is not None:
            return self._describe_branches(spec, stored_run, self.get_tree(spec.run), spec.node)
        run = stored_run.at_level(spec.level)
        # All views of a level share one description.
        level_spec = ViewSpec(run=spec.run, level=run.level)
        if spec == level_spec:
            return self._describe_run(spec, run)
        view = self.get_view(level_spec)
        if spec.parent is None:
            return replace(view, spec=spec)
        if not run.level:
            raise InputError("The clusters of level 0 have no parent. Omit it, or pass a finer level.")
        parent_run = run.at_level(run.level - 1)
        parent_run.validate_clusters([spec.parent])
        return self._restrict_view(view, spec, np.flatnonzero(parent_run.labels == spec.parent))

    def _restrict_view(self, view: View, spec: ViewSpec, positions: NDArray[np.int64]) -> View:
        """Return `view` as `spec`, with only the documents at `positions`."""
        positions = positions[positions < len(view.labels)]
        labels = np.full_like(view.labels, OUTSIDE)
        labels[positions] = view.labels[positions]
        return replace(view, spec=spec, labels=labels)

    def _describe_branches(self, spec: ViewSpec, run: Run, tree: Tree, node: int) -> View:
        subtree = tree.expand_node(tree.resolve_node(node), spec.k)
        labels = tree.compute_labels(subtree)
        branch_run = Run(
            name=_UNSAVED_RUN_NAME,
            method=run.method,
            settings={},
            seed=run.seed,
            **run.vector_spec._asdict(),
            labels=labels,
            cosines=np.zeros(len(labels), np.float32),
            custom_names={0: _build_branch_names(run, labels, len(subtree.list_leaves()))},
        )
        branch_run.bind_collection(self.collection)
        branch_run.cosines = self.compute_cosines(branch_run)
        return self._describe_run(spec, branch_run, subtree)

    def _cluster_documents(self, spec: ViewSpec, members: NDArray[Any], vector_spec: VectorSpec) -> View:
        nonempty_count = np.count_nonzero(np.diff(self._get_vectors(vector_spec).indptr)[members])
        if not nonempty_count:
            cause = "has a term that others share" if len(members) else "satisfies the filters"
            raise EmptySelectionError(f"There is nothing to scatter: no document here {cause}.")
        job = Job(self.collection, self.context, members.astype(np.int64), **vector_spec._asdict())
        run, _ = fit_run(job, "buckshot", {"k": min(spec.current_k, nonempty_count)})
        run.name = _UNSAVED_RUN_NAME
        return self._describe_run(spec, run)

    def _sum_clusters(self, run: Run) -> tuple[SparseRows, SparseRows]:
        """Return the vectors of the documents that `run` labels, and their sum in each cluster."""
        rows = wrap_csr(self._get_vectors(run.vector_spec)).select_rows(slice(len(run.labels)))
        return rows, sum_rows(rows, run.labels, run.k, self._get_column_count(run), self.context.pool)

    def _describe_run(self, spec: ViewSpec, run: Run, subtree: Branch | None = None) -> View:
        _, sums = self._sum_clusters(run)
        description = describe_sums(
            self.collection, run, sums.to_csr(self._get_column_count(run)), context=self.context
        )
        captions = ClusterCaptions(description, self.context)
        return View(self, spec, run, run.labels, description, captions, subtree)
