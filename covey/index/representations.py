"""The choice between terms, embeddings and hybrid vectors, and the checks that a run's embeddings are usable."""

from covey.errors import InputError, format_option
from covey.index.collection import Collection
from covey.index.embeddings import Embeddings, open_embeddings
from covey.options import REPRESENTATIONS, validate_choice


def require_embeddings(collection: Collection, document_count: int, alternative: str = "") -> Embeddings:
    """Return the embeddings, or raise `InputError` unless they cover the first `document_count` documents."""
    embeddings = open_embeddings(collection)
    if embeddings is None:
        raise InputError(f"{collection.path}: has no embeddings. Add them with 'covey embed'{alternative}.")
    if embeddings.row_count < document_count:
        raise InputError(
            f"{collection.path}: {len(collection) - embeddings.row_count:,} appended documents have no "
            f"embeddings. Add them with 'covey embed'{alternative}."
        )
    return embeddings


def resolve_representation(
    collection: Collection, representation: str | None, weighted_over: int
) -> tuple[str, str | None]:
    """Return the `representation` and `embeddings_checksum` of a new run.

    If `representation` is None, it is "hybrid" if the collection has embeddings, and otherwise "terms".
    """
    if representation is None:
        representation = "terms" if open_embeddings(collection) is None else "hybrid"
    if validate_choice(format_option("representation"), representation, REPRESENTATIONS) == "terms":
        return representation, None
    alternative = f", or pass {format_option('representation', 'terms')}"
    embeddings = require_embeddings(
        collection, collection.validate_document_count(weighted_over), alternative
    )
    return representation, embeddings.compute_prefix_checksum(weighted_over)
