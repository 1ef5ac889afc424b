"""Selection of the fields or columns that hold a document's id, title, text and label."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from covey.errors import format_option
from covey.formats.headers import find_column, normalize_field_name, select_fields
from covey.ingest.batch import ReaderOptions, make_field_error

# Conventional field names. Among titles and labels, an earlier name takes precedence.
ID_NAMES = ("id", "docno", "docid", "documentid", "pid")
TEXT_NAMES = (
    "text",
    "contents",
    "content",
    "body",
    "abstract",
    "passage",
    "document",
    "fulltext",
    "abstractnote",
)
TITLE_NAMES = ("title", "headline", "subject", "articletitle", "documenttitle")
LABEL_NAMES = ("label", "labels", "class", "category", "topic")
_MIN_PROSE_WORD_COUNT = 4
# Names that suggest the text less strongly than `TEXT_NAMES`. One word may precede them, as in "Review Text".
_PROSE_FIELD_NAME = re.compile(
    r"(?:[^\W_]+[ _-]|[A-Z]?[a-z]+(?=[A-Z]))?"
    r"(?i:(?:description|comment|message|review|summary|answer|question|response|reply|feedback|note|remark"
    r"|detail|narrative|complaint|verbatim|transcript|tweet|post|story|article|sentence|text|body|content)s?)"
)


class FieldMapping(NamedTuple):
    """The key of the field that has each role, or None. Without `id`, `make_line_docno` supplies ids.

    `texts` is empty if the documents have only titles.
    """

    id: Any
    title: Any
    texts: list[Any]
    label: Any

    def list_keys(self) -> list[Any]:
        return [key for key in (self.id, self.title, *self.texts, self.label) if key is not None]

    def list_non_metadata_keys(self) -> list[Any]:
        """Return the keys that have a role. A label such as "category" is also metadata under that name."""
        label_name = normalize_field_name(self.label)
        keeps_label = label_name != "label" and not label_name.isdecimal()
        return (self._replace(label=None) if keeps_label else self).list_keys()


class MemberName(str):
    """The name of a file in messages, with the path within its source that generated ids start with."""

    relative_path = ""


def make_member_name(file_name: str, relative_path: str) -> MemberName:
    name = MemberName(file_name)
    name.relative_path = relative_path
    return name


def get_relative_path(file_name: str) -> str:
    """Return the path of a file within its directory or archive, or "" if the file is itself a source."""
    return file_name.relative_path if isinstance(file_name, MemberName) else ""


def make_docno_prefix(file_name: str) -> str:
    """Return the start of the generated ids of a file, such as "2020/posts.csv:"."""
    return "-".join((get_relative_path(file_name) or PurePath(file_name).name).split()) + ":"


def make_line_docno(file_name: str, line_number: int) -> str:
    """Return the id of a record that has no id field, such as "posts.csv:2"."""
    return f"{make_docno_prefix(file_name)}{line_number}"


def _classify_fields(named_values: Iterable[tuple[Any, Any]]) -> dict[Any, bool]:
    """Return, for each field with text in a sample of (field name, value) pairs, whether it is mostly prose."""
    value_counts: Counter[Any] = Counter()
    prose_counts: Counter[Any] = Counter()
    for name, value in named_values:
        text = " ".join(map(str, value)) if isinstance(value, list) else value
        if isinstance(text, str) and text:
            value_counts[name] += 1
            word_count = len(text.split(maxsplit=_MIN_PROSE_WORD_COUNT))
            # Some scripts have no spaces, so there each pair of extra UTF-8 bytes counts as part of a word.
            word_count += (len(text.encode(errors="replace")) - len(text)) // 6
            prose_counts[name] += word_count >= _MIN_PROSE_WORD_COUNT
    return {name: 2 * prose_counts[name] >= count for name, count in value_counts.items()}


def _select_title_fields(names: Iterable[Any], options: ReaderOptions) -> list[Any]:
    return select_fields(names, [options.title_field] if options.title_field else TITLE_NAMES)


def has_only_titles(named_values: Iterable[tuple[Any, Any]], options: ReaderOptions) -> bool:
    """Return whether a sample of (field name, value) pairs has a title field, and no other that may be the text."""
    is_prose = _classify_fields(named_values)
    title_names = _select_title_fields(is_prose, options)
    if options.text_fields or len(title_names) != 1 or select_fields(is_prose, TEXT_NAMES):
        return False
    return not any(is_prose[name] for name in is_prose if name not in title_names)


def is_prose_field_name(name: Any) -> bool:
    """Return whether `name` is a usual name for free text, such as "Description" or "customer_comments"."""
    return isinstance(name, str) and _PROSE_FIELD_NAME.fullmatch(name.strip()) is not None


def find_prose_field(named_values: Iterable[tuple[Any, Any]], options: ReaderOptions) -> str | None:
    """Return the only prose field without a role in a sample of (field name, value) pairs, if its name fits."""
    is_prose = _classify_fields(named_values)
    assigned_names = _select_title_fields(is_prose, options)
    assigned_names += select_fields(is_prose, filter(None, [options.id_field, options.label_field]))
    names = [name for name in is_prose if is_prose[name] and name not in assigned_names]
    return names[0] if not options.text_fields and len(names) == 1 and is_prose_field_name(names[0]) else None


def _find_requested_field(names: Sequence[Any], requested_name: str, role: str, location: str) -> Any:
    """Return the field named `requested_name`. An exact match takes precedence over a normalized one."""
    index = find_column(names, [requested_name], normalize=str)
    if index is None:
        index = find_column(names, [requested_name])
    if index is None:
        hint = f"Pass one as {format_option(f'{role}_field')}"
        raise make_field_error(location, f"no field is named {requested_name}", names, hint)
    return names[index]


def resolve_fields(
    names: Sequence[Any], options: ReaderOptions, location: str, *, requires_text: bool = True
) -> FieldMapping:
    """Map each role to one of `names`: the field that `options` requests, or else a conventional name.

    Raise `InputError` at `location` if a requested field is absent, if the id or text is ambiguous,
    or if there is no text field and `requires_text`.
    """
    options = options.drop_inherited_fields(lambda name: bool(select_fields(names, [name])))
    requested_names = [options.id_field, options.title_field, options.label_field, *options.text_fields]
    assigned_names = select_fields(names, filter(None, requested_names))
    unassigned_names = [name for name in names if name not in assigned_names]

    def resolve_role(role: str, requested_name: str | None, conventional_names: Sequence[str]) -> Any:
        if requested_name:
            return _find_requested_field(names, requested_name, role, location)
        match_count = len(select_fields(unassigned_names, conventional_names))
        lacks_text = role == "text" and not match_count and requires_text
        if lacks_text or (role in ("id", "text") and match_count > 1):
            hint = f"Pass {format_option(f'{role}_field')}"
            raise make_field_error(location, f"it is unclear which field holds the {role}", names, hint)
        index = find_column(unassigned_names, conventional_names)
        return None if index is None else unassigned_names[index]

    fields = FieldMapping(
        id=resolve_role("id", options.id_field, ID_NAMES),
        title=resolve_role("title", options.title_field, TITLE_NAMES),
        texts=[resolve_role("text", name, TEXT_NAMES) for name in options.text_fields or [""]],
        label=resolve_role("label", options.label_field, LABEL_NAMES),
    )
    return fields._replace(texts=[key for key in fields.texts if key is not None])
