"""The methods as scikit-learn estimators.

X is a sparse or dense matrix of rows that are already weighted. A row of zeros gets the label -1.
"""

from copy import copy
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np
import xxhash
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from covey.cluster.centroids import compute_centroid_cosines, compute_cluster_sums
from covey.cluster.column_map import ColumnMap, compact_columns
from covey.cluster.fitting import FitInput, FitResult
from covey.cluster.methods import BuckshotParameters, HACParameters, SinglePassParameters, get_method
from covey.cluster.nearest import CentroidIndex
from covey.cluster.refinement import refine_partition
from covey.cluster.single_pass.clusterer import SinglePassClusterer
from covey.cluster.single_pass.method import fit_single_pass
from covey.index.vectors import MatrixVectors
from covey.kernels.indexing import Array
from covey.kernels.sparse_rows import SparseRows
from covey.runtime.context import ExecutionContext

# The registry's parameters that have another name in an estimator.
_ESTIMATOR_NAMES = {"k": "n_clusters", "fit": "assignment"}


def _get_estimator_name(name: str) -> str:
    return _ESTIMATOR_NAMES.get(name, name)


class _Clusterer(ClusterMixin, BaseEstimator):
    """An estimator that fits the registered method `_method_name`, and predicts by nearest centroid."""

    _method_name: ClassVar[str]
    threads: int | None
    comm: Any
    _sums: SparseRows

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_clone__(self) -> Self:
        # Every parameter is deep-copied except `comm`, since copying a communicator is a collective call.
        template = copy(self)
        template.comm = None
        cloned = BaseEstimator.__sklearn_clone__(template)
        cloned.comm = self.comm
        return cloned

    def _validate_vectors(
        self, X: Any, reset: bool, comm: Any, dtype: str = "float32", normalize: bool = True
    ) -> tuple[MatrixVectors, ColumnMap, ExecutionContext]:
        """Return the vectors of X, in columns that also cover those of the fitted sums unless `reset`."""
        X = validate_data(self, X, reset=reset, accept_sparse="csr", dtype=[np.float64, np.float32])
        context = ExecutionContext(self.threads, comm, getattr(self, "memory", None))
        if context.comm.size > 1:
            parts = (X.indptr, X.indices, X.data) if issparse(X) else (X,)
            context.comm.check_ranks_match(
                str([xxhash.xxh3_64_intdigest(np.ascontiguousarray(part).data) for part in parts]), "X"
            )
        X, columns = compact_columns(X, None if reset else self._sums)
        return MatrixVectors(X, dtype, normalize), columns, context

    def _create_rng(self, context: ExecutionContext) -> np.random.Generator:
        """Return a generator that is equal on all ranks. An integer `random_state` matches `--seed`."""
        seed = getattr(self, "random_state", 0)
        if not isinstance(seed, int | np.integer):
            seed = context.comm.run_on_root(lambda: check_random_state(self.random_state).randint(2**31))
        return np.random.default_rng(seed)

    def _prepare_fit(self, X: Any, reset: bool = True) -> tuple[Any, FitInput, ColumnMap]:
        """Validate the parameters and X, and return the arguments of the method's fit function."""
        method = get_method(self._method_name)
        values = {
            parameter.name: getattr(self, _get_estimator_name(parameter.name))
            for parameter in fields(method.parameters_type)
        }
        parameters = method.parse_parameters(values, _get_estimator_name)
        vectors, columns, context = self._validate_vectors(
            X, reset, self.comm, method.dtype, method.normalize
        )
        location = f"X, with n_samples={vectors.row_count}"
        inputs = FitInput(vectors, self._create_rng(context), context, location=location, is_estimator=True)
        return parameters, inputs, columns

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The weighted rows.
        y : Ignored
            Present for API consistency.

        Returns
        -------
        self
        """
        parameters, inputs, columns = self._prepare_fit(X)
        labels = self._fit_labels(parameters, inputs)
        vectors, context = inputs.vectors, inputs.context
        sums = compute_cluster_sums(vectors, labels, int(labels.max()) + 1, context)
        self._sums = columns.expand_rows(sums)
        self.labels_ = labels
        self.cosines_ = compute_centroid_cosines(vectors, labels, sums, context)
        return self

    def _fit_labels(self, parameters: Any, inputs: FitInput) -> Array:
        return get_method(self._method_name).fit(parameters, inputs).labels

    @property
    def cluster_centers_(self) -> csr_array:
        """The unit-length centroids, with shape (n_clusters, n_features)."""
        centers = self._sums.to_csr(self.n_features_in_)
        centers.data /= np.repeat(np.sqrt(self._sums.compute_squared_norms()), self._sums.lengths)
        return centers

    def predict(self, X: Any, return_cosine: bool = False) -> Any:
        """Return the cluster with the nearest centroid for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The weighted rows.
        return_cosine : bool, default=False
            Whether to return the cosines too.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            -1 for a row of zeros.
        cosines : ndarray of shape (n_samples,)
            Only if `return_cosine` is true.
        """
        check_is_fitted(self, "labels_")
        vectors, columns, context = self._validate_vectors(X, reset=False, comm=None)
        if self._sums.row_count == 0:
            labels = np.full(vectors.row_count, -1, np.int32)
            cosines = np.zeros(vectors.row_count, np.float32)
        else:
            centroids = CentroidIndex(columns.compact_rows(self._sums), vectors.term_count, context.pool)
            labels, cosines = centroids.find_best_for_all(vectors, context)
        return (labels, np.clip(cosines, -1, 1)) if return_cosine else labels

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean cosine between the nonzero rows of X and their nearest centroids."""
        labels, cosines = self.predict(X, return_cosine=True)
        return float(cosines[labels >= 0].mean(dtype=np.float64))


class Buckshot(_Clusterer):
    """Buckshot clustering: HAC of a sample, then assignment of every row.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    preset : {"tight", "fast", "paper"}, default="tight"
        "tight" refines the clusters, "fast" refines them less, and "paper" follows the paper.
    linkage : {"average", "cathey", "cohesion", "single", "complete"}, default=None
        The linkage for the sample. By default, "cathey" with preset="paper", and otherwise "cohesion".
    max_size : int, default=None
        The maximum number of rows in a cluster of `labels_`. `predict` does not apply it.
    random_state : int, RandomState instance or None, default=0
        The seed of every random choice. An integer gives the same result as `--seed`.
    memory : int or str, default=None
        The memory limit of each rank, in bytes or as "4G". By default, half of the host's memory.
    threads : int, default=None
        The threads of each rank, by default its usable cores. The result does not depend on it.
    comm : mpi4py.MPI.Intracomm, default=None
        If passed, `fit` is collective: every rank passes the same X and gets the same result.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each row, or -1 for a row of zeros.
    cosines_ : ndarray of shape (n_samples,)
        The cosine between each row and the centroid of its cluster.
    cluster_centers_ : csr_array of shape (n_clusters, n_features)
        The unit-length centroids.
    n_features_in_ : int
        The number of features seen during `fit`.
    """

    _method_name = "buckshot"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        preset: str = BuckshotParameters.preset,
        linkage: str | None = None,
        max_size: int | None = None,
        random_state: Any = 0,
        memory: int | str | None = None,
        threads: int | None = None,
        comm: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.preset = preset
        self.linkage = linkage
        self.max_size = max_size
        self.random_state = random_state
        self.memory = memory
        self.threads = threads
        self.comm = comm


class BisectingSphericalKMeans(_Clusterer):
    """Repeated bisection under the cosine criterion, as in CLUTO's rb method.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    refine : bool, default=False
        Whether to refine the clusters by single moves, splits and merges.
    max_size : int, default=None
        The maximum number of rows in a cluster of `labels_`. `predict` does not apply it.
    random_state : int, RandomState instance or None, default=0
        The seed of every random choice. An integer gives the same result as `--seed`.
    threads : int, default=None
        The threads of each rank, by default its usable cores. The result does not depend on it.
    comm : mpi4py.MPI.Intracomm, default=None
        If passed, `fit` is collective: every rank passes the same X and gets the same result.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each row, or -1 for a row of zeros.
    cosines_ : ndarray of shape (n_samples,)
        The cosine between each row and the centroid of its cluster.
    cluster_centers_ : csr_array of shape (n_clusters, n_features)
        The unit-length centroids.
    n_features_in_ : int
        The number of features seen during `fit`.
    """

    _method_name = "bisecting"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        refine: bool = False,
        max_size: int | None = None,
        random_state: Any = 0,
        threads: int | None = None,
        comm: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.refine = refine
        self.max_size = max_size
        self.random_state = random_state
        self.threads = threads
        self.comm = comm

    def _fit_labels(self, parameters: Any, inputs: FitInput) -> Array:
        def refine_result(result: FitResult) -> FitResult:
            return FitResult(
                refine_partition(inputs.vectors, result.labels, inputs.rng, inputs.context).labels
            )

        method = get_method(self._method_name)
        return method.fit(parameters, inputs, refine_result if self.refine else None).labels


class HAC(_Clusterer):
    """Exact hierarchical agglomerative clustering under the cosine.

    Parameters
    ----------
    n_clusters : int, default=2
        The number of clusters in the cut that gives `labels_`.
    linkage : {"average", "cathey", "cohesion", "single", "complete"}, default="average"
        The similarity between clusters.
    engine : {"auto", "matrix", "matrix-free"}, default="auto"
        "matrix" stores all similarities. "matrix-free" needs linear memory, and supports only average
        and single linkage. "auto" chooses by the linkage, the number of rows and `memory`.
    min_size : int or None, default=1
        The minimum cluster size. Rows of smaller clusters move to the nearest centroid. 1 is the
        textbook cut, and None derives a size from n_samples and `n_clusters`.
    memory : int or str, default=None
        The memory limit of each rank, in bytes or as "4G". By default, half of the host's memory.
    threads : int, default=None
        The threads of each rank, by default its usable cores. The result does not depend on it.
    comm : mpi4py.MPI.Intracomm, default=None
        If passed, `fit` is collective: every rank passes the same X and gets the same result.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each row, or -1 for a row of zeros.
    cosines_ : ndarray of shape (n_samples,)
        The cosine between each row and the centroid of its cluster.
    cluster_centers_ : csr_array of shape (n_clusters, n_features)
        The unit-length centroids.
    linkage_matrix_ : ndarray of shape (n_samples - 1, 4)
        The whole tree, in SciPy's format.
    merge_values_ : ndarray of shape (n_samples - 1,)
        The raw similarity of each merge.
    engine_ : str
        The engine that built the tree.
    neighbour_updates_ : ndarray or None
        The paper's alpha for each merge of the matrix engine. None with the matrix-free engine.
    n_features_in_ : int
        The number of features seen during `fit`.
    """

    _method_name = "hac"

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        linkage: str = HACParameters.linkage,
        engine: str = HACParameters.engine,
        min_size: int | None = 1,
        memory: int | str | None = None,
        threads: int | None = None,
        comm: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.engine = engine
        self.min_size = min_size
        self.memory = memory
        self.threads = threads
        self.comm = comm

    def _fit_labels(self, parameters: Any, inputs: FitInput) -> Array:
        result = get_method(self._method_name).fit(parameters, inputs)
        assert result.tree is not None
        self.linkage_matrix_, self.merge_values_, self.engine_, self.neighbour_updates_ = result.tree
        return result.labels


class SinglePass(_Clusterer):
    """Single-pass (leader) clustering: each row joins a similar cluster or starts one.

    The centroids are means of the rows as given, without normalisation.

    Parameters
    ----------
    threshold : float, default=0.5
        The minimum cosine between a row and a centroid for the row to join that cluster.
    order : {"file", "random", "unique-ascending"}, default="file"
        The order of the rows: as given, shuffled, or by ascending number of nonzeros.
    assignment : {"first", "best"}, default="first"
        Join the lowest-numbered cluster that reaches `threshold`, or the nearest.
    batch_size : int, default=None
        The number of rows that are scored together. It affects only the speed.
    random_state : int, RandomState instance or None, default=0
        The seed of every random choice. An integer gives the same result as `--seed`.
    threads : int, default=None
        The threads of each rank, by default its usable cores. The result does not depend on it.
    comm : mpi4py.MPI.Intracomm, default=None
        If passed, `fit` is collective: every rank passes the same X and gets the same result.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each row, or -1 for a row of zeros.
    cosines_ : ndarray of shape (n_samples,)
        The cosine between each row and the centroid of its cluster.
    cluster_centers_ : csr_array of shape (n_clusters, n_features)
        The unit-length centroids.
    n_clusters_ : int
        The number of clusters so far.
    n_features_in_ : int
        The number of features seen during `fit`.
    """

    _method_name = "single-pass"
    _exponents: Array

    def __init__(
        self,
        threshold: float = 0.5,
        *,
        order: str = SinglePassParameters.order,
        assignment: str = SinglePassParameters.fit,
        batch_size: int | None = None,
        random_state: Any = 0,
        threads: int | None = None,
        comm: Any = None,
    ) -> None:
        self.threshold = threshold
        self.order = order
        self.assignment = assignment
        self.batch_size = batch_size
        self.random_state = random_state
        self.threads = threads
        self.comm = comm

    def fit(self, X: Any, y: Any = None) -> Self:
        """Discard any existing clusters, then cluster the rows of X. `y` is ignored."""
        self.__dict__.pop("_sums", None)
        return self.partial_fit(X)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Continue the pass with the rows of X. `labels_` and `cosines_` then describe only these rows."""
        is_first_call = not hasattr(self, "_sums")
        parameters, inputs, columns = self._prepare_fit(X, reset=is_first_call)
        vectors, context = inputs.vectors, inputs.context
        state = () if is_first_call else (columns.compact_rows(self._sums), self._exponents)
        clusterer = SinglePassClusterer(vectors.term_count, parameters, context, *state)
        self.labels_ = fit_single_pass(parameters, inputs, clusterer, self.batch_size).labels
        sums, _ = clusterer.gather_sums(np.arange(clusterer.k))
        self._sums = columns.expand_rows(sums)
        self._exponents = clusterer.exponents
        self.n_clusters_ = clusterer.k
        self.cosines_ = compute_centroid_cosines(vectors, self.labels_, sums, context)
        return self
