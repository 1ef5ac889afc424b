"""Kernels that find the boundaries of SGML records, including malformed ones."""

import numpy as np
from numpy.typing import NDArray

from covey.ingest.readers.markup.schema import (
    COMPLETE,
    CONTENT_START,
    END,
    LINE,
    RECORD,
    START,
    STATE,
    TRUNCATED,
    UNCLOSED,
    UNOPENED,
    Syntax,
)
from covey.ingest.readers.markup.tokens import (
    DASH,
    EXCLAMATION,
    GREATER,
    LESS,
    LINE_FEED,
    SLASH,
    ByteArray,
    find_byte,
    find_section_end,
    parse_tag,
    search_sorted,
)
from covey.runtime.jit import kernel_no_alloc


@kernel_no_alloc
def _find_record_boundary(source: ByteArray, offset: int, end: int, syntax: Syntax) -> int:
    """Return the offset of a record boundary inside the apparent comment `source[offset:end]`, or 0.

    A boundary is the open record's end tag, followed by a record start tag or another comment. It
    shows that the comment is unterminated, as is common in web pages, and that --> belongs to another.
    """
    boundary = 0
    depth = 1
    while True:
        offset = find_byte(source, offset + 1, end, LESS)
        if offset + 1 >= end:
            return 0
        key, tag_end = parse_tag(source, offset, end, np.bool_(False))
        tag_index = search_sorted(syntax.tags, key) if tag_end else -1
        is_record_tag = tag_index >= 0 and syntax.roles[tag_index] & RECORD != 0
        if boundary and (is_record_tag or source[offset + 1] == EXCLAMATION):
            return boundary
        if is_record_tag:
            depth += -1 if source[offset + 1] == SLASH else 1
            boundary = offset if depth == 0 else 0


@kernel_no_alloc
def find_records(source: ByteArray, syntax: Syntax, rows: NDArray[np.int64]) -> int:
    """Write a row for each complete or malformed record, and return the record count.

    If the count exceeds `len(rows)`, the caller retries with more rows.
    """
    row_count = offset = 0
    end = len(source)
    is_record_open = False
    has_comment_end = True
    line = line_count_offset = 0
    comment_end, boundary = 0, 0  # Cached, so that unterminated comments take linear time.
    while offset < end:
        offset = find_byte(source, offset, end, LESS)
        if offset == end:
            break
        if (
            has_comment_end
            and boundary <= offset < end - 3
            and source[offset + 1] == EXCLAMATION
            and source[offset + 2] == source[offset + 3] == DASH
        ):
            if comment_end <= offset:
                comment_end = find_section_end(source, offset + 4, end, DASH)
                has_comment_end = comment_end > 0
            boundary = (
                _find_record_boundary(source, offset, comment_end, syntax)
                if is_record_open and has_comment_end
                else 0
            )
            offset = offset + 1 if boundary else max(comment_end, offset + 1)
            continue
        key, markup_end = parse_tag(source, offset, end, np.bool_(False))
        tag_index = search_sorted(syntax.tags, key) if markup_end else -1
        is_truncated = (
            not is_record_open and end - offset < 200 and find_byte(source, offset, end, GREATER) == end
        )
        if is_truncated or (tag_index >= 0 and syntax.roles[tag_index] & RECORD):
            is_end_tag = not is_truncated and source[offset + 1] == SLASH
            if is_end_tag and is_record_open:
                if row_count <= len(rows):
                    rows[row_count - 1, END], rows[row_count - 1, STATE] = offset, COMPLETE
            else:
                skipped_bytes = source[line_count_offset:offset]
                for index in range(len(skipped_bytes)):
                    line += skipped_bytes[index] == LINE_FEED
                line_count_offset = offset
                if row_count < len(rows):
                    rows[row_count, START], rows[row_count, CONTENT_START], rows[row_count, LINE] = (
                        offset,
                        markup_end,
                        line,
                    )
                    rows[row_count, STATE] = (
                        TRUNCATED if is_truncated else UNOPENED if is_end_tag else UNCLOSED
                    )
                row_count += 1
            is_record_open = not is_end_tag
        offset = max(markup_end, offset + 1)
    return row_count
