"""Topics and judgments that are Python objects, such as those of ir_datasets and PyTerrier."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from covey.errors import InputError


def iter_records(source: Any, parameter: str, dataset_method: str) -> Iterator[Mapping[str, Any]]:
    """Yield the fields of each named tuple or mapping in `source`, or of each row of a pandas data frame.

    An ir_datasets dataset is read with `dataset_method`. Error messages name `parameter`.
    """
    if hasattr(source, "columns") and hasattr(source, "itertuples"):
        source = source.to_dict("records")
    elif hasattr(source, dataset_method):
        source = getattr(source, dataset_method)()
    if not isinstance(source, Iterable):
        raise InputError(
            f"{parameter}: cannot read a {type(source).__name__}. "
            f"Pass a file, records, or an ir_datasets dataset that has {dataset_method}."
        )
    for number, record in enumerate(source, 1):
        if isinstance(record, Mapping):
            yield record
        elif hasattr(record, "_asdict"):
            # The default text of an ir_datasets query is the field that published results use.
            yield record._asdict() | (
                {"title": record.default_text()} if hasattr(record, "default_text") else {}
            )
        else:
            raise InputError(f"{parameter}:{number}: {str(record)[:60]!r} is not a named tuple or a dict.")
