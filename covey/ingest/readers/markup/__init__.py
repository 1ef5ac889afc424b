"""Kernels for SGML and HTML: record boundary detection and markup removal."""

from covey.ingest.readers.markup.boundaries import find_records as find_records
from covey.ingest.readers.markup.extraction import extract_documents as extract_documents
from covey.ingest.readers.markup.extraction import extract_field_lines as extract_field_lines
from covey.ingest.readers.markup.schema import *  # noqa: F403
