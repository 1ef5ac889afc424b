"""A `Searcher` as a PyTerrier transformer. It needs no Java."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyterrier as pt

if TYPE_CHECKING:
    from covey.search.searcher import Searcher


class Retriever(pt.Transformer):
    """Maps a frame of queries to a frame of their `num_results` best documents, ranked from 0."""

    def __init__(self, searcher: Searcher, num_results: int, ignore_identical_ids: bool) -> None:
        self.searcher = searcher
        self.num_results = num_results
        self.ignore_identical_ids = ignore_identical_ids

    def __repr__(self) -> str:
        return f"covey({self.searcher.collection.path.name})"

    def transform(self, topics: pd.DataFrame) -> pd.DataFrame:
        """Return a row per hit, with the columns of its query and docid, docno, score and rank."""
        pt.validate.query_frame(topics, extra_columns=["query"])
        ranking = self.searcher.rank(
            topics["query"].fillna("").tolist(),
            self.num_results,
            excluded_docnos=list(map(str, topics["qid"])) if self.ignore_identical_ids else None,
        )
        rows, ranks = np.nonzero(ranking.documents >= 0)
        documents = ranking.documents[rows, ranks]
        docnos = self.searcher.collection.docnos
        hit_topics = topics.iloc[rows].reset_index(drop=True)
        return hit_topics.assign(
            docid=documents,
            docno=pd.Series([docnos[document] for document in documents.tolist()], dtype=str),
            score=ranking.scores[rows, ranks].astype(np.float64),
            rank=ranks,
        )
