"""Kernels that remove the markup from SGML records and HTML pages, and locate their fields."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.ingest.readers.markup.schema import (
    BODY,
    CODE,
    CONTENT_START,
    END,
    FIELD_SPANS,
    ID,
    ID_COUNT,
    INLINE,
    METADATA,
    NEWSWIRE_HEADER,
    NEWSWIRE_MARKER,
    NOT_ON_WEB,
    SELECTED,
    SIZE,
    STORED_ANYWHERE,
    STORED_FIELD_SHIFT,
    TITLE,
    WEB,
    Syntax,
)
from covey.ingest.readers.markup.tokens import (
    AMPERSAND,
    CLOSE_BRACKET,
    DASH,
    EXCLAMATION,
    GREATER,
    LESS,
    LINE_FEED,
    OPEN_BRACKET,
    QUESTION,
    SCAN_WIDTH,
    SLASH,
    SPACE,
    ByteArray,
    find_byte,
    find_section_end,
    is_letter,
    parse_entity,
    parse_tag,
    search_sorted,
)
from covey.kernels.simd import compare_equal, find_lowest_bit, load_vector, store_vector
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc

_COMMENT_SLOT = -1  # Indices into `end_tag_cache`.
_CDATA_SLOT = -2


@kernel_no_alloc
def _find_end_tag(source: ByteArray, offset: int, end: int, key: int) -> int:
    """Return the offset of the next end tag with `key`, or `end`."""
    while True:
        offset = find_byte(source, offset, end, LESS)
        if offset + 1 >= end:
            return end
        if source[offset + 1] == SLASH and parse_tag(source, offset, end, np.bool_(False))[0] == key:
            return offset
        offset += 1


@inline_no_alloc
def _write_utf8(output: ByteArray, write_offset: int, code_point: int) -> int:
    """Encode `code_point` and return the new `write_offset`. The encoding is never longer than its entity."""
    continuation_count = (code_point > 0x7F) + (code_point > 0x7FF) + (code_point > 0xFFFF)
    output[write_offset] = (
        (0xFF80 >> continuation_count) & 0xFF | code_point >> 6 * continuation_count
        if continuation_count
        else code_point
    )
    for index in range(1, continuation_count + 1):
        output[write_offset + index] = 0x80 | (code_point >> 6 * (continuation_count - index)) & 0x3F
    return write_offset + continuation_count + 1


@inline_no_alloc
def _copy_plain_text(source: ByteArray, offset: int, end: int, output: ByteArray, write_offset: int) -> int:
    """Copy the bytes before the next < or & to `output`, and return their count."""
    size = 0
    while offset + size + SCAN_WIDTH <= end:
        chunk = load_vector(source, offset + size, SCAN_WIDTH)
        store_vector(output, write_offset + size, chunk)
        mask = compare_equal(chunk, LESS) | compare_equal(chunk, AMPERSAND)
        if mask:
            return size + find_lowest_bit(mask)
        size += SCAN_WIDTH
    while offset + size < end and source[offset + size] != LESS and source[offset + size] != AMPERSAND:
        output[write_offset + size] = source[offset + size]
        size += 1
    return size


@kernel_no_alloc
def _extract_text(
    source: ByteArray,
    offset: int,
    end: int,
    is_html: Any,
    syntax: Syntax,
    end_tag_cache: NDArray[np.int64],
    row: NDArray[np.int64],
    output: ByteArray,
    write_offset: int,
) -> int:
    """Write the text of `source[offset:end]` to `output`, and return the new `write_offset`.

    Field spans and the id count are written to `row`. `end_tag_cache` is a work buffer that keeps the
    time linear: it has each tag's next end offset, then flags for unterminated CDATA and comments.
    """
    for tag_index in range(len(end_tag_cache)):
        end_tag_cache[tag_index] = 0
    output_start = write_offset
    body_end = 0
    is_newswire = False
    selection_end = 0 if syntax.selected_only else end
    while offset < end:
        while offset < end and source[offset] <= SPACE and write_offset == output_start:
            offset += 1
        size = _copy_plain_text(source, offset, end, output, write_offset)
        write_offset += size if offset < selection_end else 0
        offset += size
        if offset == end:
            break
        key, markup_end, role = 0, 0, 0
        if source[offset] == AMPERSAND:
            code_point, markup_end = parse_entity(source, offset, end, syntax)
            if markup_end and offset < selection_end and (code_point > SPACE or write_offset > output_start):
                write_offset = _write_utf8(output, write_offset, code_point)
            role = INLINE
        elif (
            offset + 3 < end
            and source[offset + 1] == EXCLAMATION
            and source[offset + 2] == DASH
            and source[offset + 3] == DASH
        ):
            # A comment.
            markup_end = (
                0 if end_tag_cache[_COMMENT_SLOT] else find_section_end(source, offset + 4, end, DASH)
            )
            end_tag_cache[_COMMENT_SLOT] = markup_end == 0
        elif (
            offset + 9 < end
            and source[offset + 1] == EXCLAMATION
            and source[offset + 2] == OPEN_BRACKET
            and source[offset + 8] == OPEN_BRACKET
        ):
            # A CDATA section.
            markup_end = (
                0 if end_tag_cache[_CDATA_SLOT] else find_section_end(source, offset + 9, end, CLOSE_BRACKET)
            )
            end_tag_cache[_CDATA_SLOT] = markup_end == 0
            for cdata_offset in range(offset + 9, markup_end - 3 if offset < selection_end else 0):
                output[write_offset] = source[cdata_offset]
                write_offset += 1
        elif (
            offset + 2 < end
            and (source[offset + 1] == EXCLAMATION or source[offset + 1] == QUESTION)
            and is_letter(source[offset + 2])
        ):
            # A declaration or a processing instruction.
            stop = find_byte(source, offset, find_byte(source, offset + 1, end, LESS), GREATER)
            markup_end = stop + 1 if stop < end and source[stop] == GREATER else 0
        else:
            key, markup_end = parse_tag(source, offset, end, is_html)
        if not markup_end:
            output[write_offset] = source[offset]
            write_offset += offset < selection_end
            offset += 1
            continue
        tag_index = search_sorted(syntax.tags, key)
        if tag_index >= 0:
            role = syntax.roles[tag_index]
            if is_html:
                role &= ~(TITLE if role & NOT_ON_WEB else 0) & ~(METADATA if role & WEB == 0 else 0)
            else:
                role &= ~INLINE & ~(METADATA if offset < body_end and role & (ID | WEB) == 0 else 0)
                is_newswire |= role & NEWSWIRE_MARKER != 0
                role |= METADATA if is_newswire and role & NEWSWIRE_HEADER else 0
            if source[offset + 1] != SLASH and source[markup_end - 2] != SLASH and role & ~INLINE:
                element_end = end_tag_cache[tag_index] = (
                    end_tag_cache[tag_index]
                    if end_tag_cache[tag_index] >= markup_end
                    else _find_end_tag(source, markup_end, end, key)
                )
                if role & ID:
                    row[ID_COUNT] += row[ID_COUNT] == 0 or not (is_html or offset < body_end)
                    if element_end == end:
                        element_end = find_byte(source, markup_end, end, LESS)
                        element_end = find_byte(
                            source, min(markup_end + 1, element_end), element_end, LINE_FEED
                        )
                for field_index in range(3):
                    if (
                        role & ID << field_index
                        and element_end < end
                        and row[FIELD_SPANS + 2 * field_index] == 0 < element_end - markup_end
                    ):
                        row[FIELD_SPANS + 2 * field_index], row[FIELD_SPANS + 2 * field_index + 1] = (
                            markup_end,
                            element_end,
                        )
                span_column = FIELD_SPANS + 2 * (role >> STORED_FIELD_SHIFT)
                if (
                    span_column > FIELD_SPANS
                    and element_end < end
                    and row[span_column] == 0 < element_end - markup_end
                    and (role & (METADATA | STORED_ANYWHERE) or not (is_html or offset < body_end))
                ):
                    row[span_column], row[span_column + 1] = markup_end, element_end
                body_end = max(body_end, element_end if role & BODY else 0)
                selection_end = max(selection_end, element_end if role & SELECTED else 0)
                is_html |= role & WEB != 0
                if role & (METADATA | CODE) and element_end < end:
                    markup_end = element_end
        offset = markup_end
        if not role & INLINE and write_offset > output_start:
            if output[write_offset - 1] > SPACE:
                output[write_offset] = LINE_FEED
                write_offset += 1
            while (
                offset < end
                and source[offset] <= SPACE
                and (source[offset] != LINE_FEED or output[write_offset - 1] == LINE_FEED)
            ):
                offset += 1
    while write_offset > output_start and output[write_offset - 1] <= SPACE:
        write_offset -= 1
    return write_offset


@kernel_no_alloc
def extract_documents(
    source: ByteArray,
    is_html: Any,
    syntax: Syntax,
    end_tag_cache: NDArray[np.int64],
    rows: NDArray[np.int64],
    output: ByteArray,
) -> int:
    """Write the text of each document and a line feed after it, and return the bytes written."""
    write_offset = 0
    for document in range(len(rows)):
        row = rows[document]
        stop = _extract_text(
            source, row[CONTENT_START], row[END], is_html, syntax, end_tag_cache, row, output, write_offset
        )
        output[stop] = LINE_FEED
        row[SIZE] = stop + 1 - write_offset
        write_offset = stop + 1
    return write_offset


@kernel_no_alloc
def extract_field_lines(
    source: ByteArray,
    spans: NDArray[np.int64],
    separator: int,
    max_length: int,
    syntax: Syntax,
    end_tag_cache: NDArray[np.int64],
    row: NDArray[np.int64],
    output: ByteArray,
) -> int:
    """Write the text of each of `spans` as one line, and return the number of bytes written.

    Whitespace is collapsed, line feeds become `separator`, and each line is truncated at the first
    character boundary from `max_length` bytes.
    """
    write_offset = 0
    for document in range(len(spans)):
        output_start = write_offset
        stop = _extract_text(
            source,
            spans[document, 0],
            spans[document, 1],
            np.bool_(False),
            syntax,
            end_tag_cache,
            row,
            output,
            write_offset,
        )
        for offset in range(output_start, stop):
            byte = output[offset]
            if write_offset - output_start >= max_length and byte & 0xC0 != 0x80:
                break
            if byte > SPACE or (
                write_offset > output_start
                and output[write_offset - 1] != SPACE
                and output[write_offset - 1] != separator
            ):
                output[write_offset] = byte if byte > SPACE else separator if byte == LINE_FEED else SPACE
                write_offset += 1
        output[write_offset] = LINE_FEED
        write_offset += 1
    return write_offset
