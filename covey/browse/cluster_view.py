"""`View`: one clustering in a Scatter/Gather session, restricted to some of its documents."""

import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from covey.browse.captions import ClusterCaptions
from covey.browse.tree import Branch
from covey.browse.view_spec import DEFAULT_K, ViewSpec
from covey.describe.central_documents import select_distinct_headings
from covey.describe.descriptions import CENTRAL_DOCUMENT_COUNT, ClusterDescriptions
from covey.describe.map_data import compute_hues
from covey.errors import InputError
from covey.formats.memberships import write_memberships
from covey.index.runs import OUTSIDE, Run, save_run

if TYPE_CHECKING:
    from covey.browse.views import ScatterGather


@dataclass(frozen=True, eq=False)
class View:
    """One clustering in a Scatter/Gather session.

    Attributes
    ----------
    session : ScatterGather
    spec : ViewSpec
        The initial view and the gather steps that produce this one.
    run : Run
        Every document's label and cosine.
    labels : int32 array of shape (document_count,)
        `run.labels`, with OUTSIDE for each document that `spec.where` or `spec.parent` excludes.
    description : ClusterDescriptions
    captions : ClusterCaptions
        These two describe the whole clusters of `run`.
    subtree : Branch or None
        The displayed part of the tree, if the clusters are branches of one.
    """

    session: ScatterGather = field(repr=False)
    spec: ViewSpec
    run: Run = field(repr=False)
    labels: NDArray[np.int32] = field(repr=False)
    description: ClusterDescriptions = field(repr=False)
    captions: ClusterCaptions = field(repr=False)
    subtree: Branch | None = field(default=None, repr=False)

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """The number of documents that the view includes in each cluster of `run`, which may be 0."""
        return np.bincount(self.labels[self.labels >= 0], minlength=len(self.description.sizes))

    @cached_property
    def tightness(self) -> NDArray[np.float64]:
        """The mean cosine of those documents with each cluster's centroid."""
        is_member = self.labels >= 0
        totals = np.bincount(self.labels[is_member], self.run.cosines[is_member], len(self.sizes))
        return totals / np.maximum(self.sizes, 1)

    @cached_property
    def clusters_by_size(self) -> NDArray[np.int64]:
        """The nonempty clusters, largest first."""
        return np.argsort(-self.sizes, kind="stable")[: np.count_nonzero(self.sizes)]

    @cached_property
    def hues(self) -> list[int]:
        """The hue of each cluster, as on the map."""
        return compute_hues(self.run)[self.run.level]

    def get_ranked_positions(self, cluster: int) -> NDArray[np.int64]:
        """Return the positions that the view includes in `cluster`, by descending cosine."""
        self.validate_clusters([cluster])
        positions = self.description.get_ranked_positions(cluster)
        return positions[self.labels[positions] >= 0]

    def list_central_documents(self, clusters: list[int]) -> list[list[tuple[int, str]]]:
        """Return the (position, heading) of the most central documents of each of `clusters`."""
        rankings = list(map(self.get_ranked_positions, clusters))
        return select_distinct_headings(
            self.session.collection, rankings, self.run.cosines, CENTRAL_DOCUMENT_COUNT
        )

    def clusters(self) -> list[dict[str, Any]]:
        """Return each nonempty cluster's number, name, size, tightness, top terms and central documents."""
        self.captions.load_names()
        clusters = np.flatnonzero(self.sizes).tolist()
        docnos = self.session.collection.docnos
        return [
            self.description.get_metrics(cluster)
            | self.captions.get_caption(cluster)._asdict()
            | {
                "size": self.sizes.item(cluster),
                "tightness": self.tightness.item(cluster),
                "central": [{"docno": docnos[position], "title": title} for position, title in central],
            }
            for cluster, central in zip(clusters, self.list_central_documents(clusters), strict=True)
        ]

    def validate_clusters(self, clusters: Iterable[int]) -> list[int]:
        """Return `clusters` as a list, or raise `InputError` if it is empty or one is not in `run`."""
        cluster_count = len(self.sizes)
        selected_clusters = list(clusters)
        if not selected_clusters:
            raise InputError("No cluster is selected. Select at least one.")
        for cluster in selected_clusters:
            if not 0 <= cluster < cluster_count:
                raise InputError(f"This view has no cluster {cluster}. Pass 0 to {cluster_count - 1}.")
        return selected_clusters

    def select_members(self, clusters: Iterable[int] | None) -> NDArray[np.int64]:
        """Return the ascending positions that the view includes in `clusters`, or in all if that is None."""
        if clusters is None:
            return np.flatnonzero(self.labels >= 0)
        return np.flatnonzero(np.isin(self.labels, self.validate_clusters(clusters)))

    def positions(self, clusters: Iterable[int] | None = None) -> NDArray[np.int64]:
        """Return document positions, ordered by cluster and then by descending cosine.

        Parameters
        ----------
        clusters : iterable of int, optional
            The clusters to include, by default all.
        """
        members = self.select_members(clusters)
        return members[np.lexsort((-self.run.cosines[members], self.labels[members]))]

    def filter(self, *where: str) -> View:
        """Return this view for the documents whose metadata satisfies every condition.

        A query or the whole collection is scattered again. Any other view keeps its clusters.

        Parameters
        ----------
        *where : str
            Conditions as in `covey.cluster`, such as "places=japan".
        """
        return self.session.get_view(self.spec.replace_fields(where=(*self.spec.where, *where)))

    def gather(self, clusters: Iterable[int], k: int = DEFAULT_K) -> View:
        """Return the view that Buckshot gives for the documents of `clusters`.

        Parameters
        ----------
        clusters : iterable of int
        k : int, default=12
            The number of new clusters, from 2 to 100.
        """
        return self.session.get_view(self.spec.append_step(clusters, k))

    def csv(self, clusters: Iterable[int] | None = None) -> str:
        """Return CSV text with the columns docno, cluster, cosine and title.

        Parameters
        ----------
        clusters : iterable of int, optional
            The clusters to include, by default all.
        """
        collection = self.session.collection
        members = self.positions(clusters)
        rows = zip(
            map(collection.docnos.__getitem__, members.tolist()),
            self.labels[members].tolist(),
            self.run.cosines[members].tolist(),
            map(collection.titles.__getitem__, members.tolist()),
            strict=True,
        )
        buffer = io.StringIO()
        write_memberships(buffer, rows, ["title"])
        return buffer.getvalue()

    def build_run(self, clusters: Iterable[int] | None = None) -> Run:
        """Return an unsaved flat run of `clusters`. Its `settings["clusters"]` lists their old numbers."""
        members = self.select_members(clusters)
        if not len(members):
            raise InputError("The selection has no document. Remove a filter, or select other clusters.")
        labels = np.full_like(self.labels, OUTSIDE)
        old_clusters, labels[members] = np.unique(self.labels[members], return_inverse=True)
        old_names = self.run.custom_names.get(self.run.level, {})
        names = {new: old_names[old] for new, old in enumerate(old_clusters.tolist()) if old in old_names}
        # `covey.update` would read "where" as the only criterion of membership.
        parameters = {
            "filter" if key == "where" else key: value for key, value in self.spec.url_parameters.items()
        }
        run = Run(
            name=f"gathered-{len(old_clusters)}",
            method="scatter-gather",
            settings=parameters | {"clusters": old_clusters.tolist()},
            seed=self.run.seed,
            **self.run.vector_spec._asdict(),
            labels=labels,
            cosines=np.where(labels >= 0, self.run.cosines, np.float32(0)),
            custom_names={0: names} if names else {},
        )
        # A filter moves the centroids.
        if len(members) < self.description.sizes[old_clusters].sum():
            run.cosines = self.session.compute_cosines(run)
        return run

    def save(
        self, name: str | None = None, clusters: Iterable[int] | None = None, force: bool = False
    ) -> Run:
        """Store clusters as a run, renumbered from 0 in their current order, and return the run.

        Parameters
        ----------
        name : str, optional
            The run's name, by default derived from "gathered" and the number of clusters.
        clusters : iterable of int, optional
            The clusters to include, by default all.
        force : bool, default=False
            Replace an existing run of that name.
        """
        run = self.build_run(clusters)
        save_run(self.session.collection, run, name, force)
        return run
