from itertools import count

import numpy as np
import pytest

import covey


@pytest.fixture
def import_clusters(tmp_path):
    """Return a function that stores lists of texts or records as the clusters of the run "r"."""
    collection_ids = count()

    def import_clusters(clusters, **ingest_options):
        documents = [document for cluster in clusters for document in cluster]
        records = [
            {"id": f"D{index}"} | (document if isinstance(document, dict) else {"text": document})
            for index, document in enumerate(documents)
        ]
        collection = covey.ingest(records, tmp_path / f"collection{next(collection_ids)}", **ingest_options)
        labels = np.repeat(np.arange(len(clusters)), [len(cluster) for cluster in clusters])
        labels_path = tmp_path / "labels.csv"
        labels_path.write_text(
            "docno,cluster\n" + "".join(f"D{i},{label}\n" for i, label in enumerate(labels))
        )
        return collection, covey.import_run(collection, labels_path, name="r")

    return import_clusters
