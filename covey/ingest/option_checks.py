"""Checks that each explicit reader option took effect, and the field options that a segment stores."""

import os
from typing import Any

from covey.errors import InputError, format_option
from covey.index.collection import Collection
from covey.ingest.batch import FIELD_PARAMETERS, ReaderOptions, ReadReport
from covey.ingest.readers.sgml import get_text_tags
from covey.ingest.sources import get_exclusion_reason
from covey.runtime.console import log_message


def check_field_options(report: ReadReport, options: ReaderOptions, source: str) -> None:
    """Raise `InputError` for a field option that applied to no document."""
    sgml_options = options.inherit_fields("sgml")
    text_tags = get_text_tags(sgml_options) if report.sgml else ()
    if text_tags and not report.matched_tags:
        raise InputError(
            f"{source}: no SGML document has any of the tags {', '.join(text_tags)}. "
            f"Pass {format_option('tags')} with the tags that contain the text."
        )
    applied_names = {name for _, name in report.applied_options}
    for name, value in options.get_explicit_fields().items():
        if name in applied_names:
            continue
        if name == "strip_html":
            raise InputError(f"{source}: there is no text for {format_option(name)}. Remove the option.")
        argument = value if isinstance(value, str) else ",".join(value)
        expected = "XML element" if name == "record_tag" else "field, column or SGML tag"
        raise InputError(
            f"{source}: {format_option(FIELD_PARAMETERS.get(name, name), argument)} matches no {expected}. "
            f"Correct or remove the option, or pass {format_option('format')}."
        )
    if "ANSERINI" not in sgml_options.tags:
        for tag in text_tags:
            if tag not in report.matched_tags:
                log_message(f"No SGML document has the tag {tag}.")


def report_unmatched_excludes(report: ReadReport, options: ReaderOptions) -> None:
    """Print a message for each `exclude` pattern that excluded no path."""
    paths = [item["file"] for item in report.skipped_files if item["reason"] == "excluded"]
    for pattern in options.exclude:
        pattern_options = ReaderOptions(exclude=pattern)
        if not any(
            get_exclusion_reason("", pattern_options, os.path.abspath(path))
            or os.path.abspath(path) == os.path.abspath(pattern)
            for path in paths
        ):
            log_message(f"{format_option('exclude', pattern)} matched no file or directory.")


def load_field_options(collection: Collection | None) -> dict[str, dict[str, Any]]:
    """Return the field options in the last segment's report, which may have none."""
    return collection.reports[-1].get("field_options", {}) if collection is not None else {}


def merge_field_options(report: ReadReport, options: ReaderOptions) -> dict[str, dict[str, Any]]:
    """Return the stored field options by reader, updated with the explicit ones that each reader applied."""
    merged = {reader: dict(values) for reader, values in options.stored_fields.items()}
    explicit = options.get_explicit_fields()
    for reader, name in sorted(report.applied_options):
        if name in explicit:
            merged.setdefault(reader, {})[name] = explicit[name]
            if name == "text_fields":
                merged[reader].pop("tags", None)
    if options.strip_html is False:
        merged.get("markup", {}).pop("strip_html", None)
    return merged
