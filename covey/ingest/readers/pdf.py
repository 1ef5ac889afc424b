"""Extraction of the text of PDF files. It needs the optional dependency pypdfium2."""

import threading
from contextlib import closing

lazy from pypdfium2 import PdfDocument, PdfiumError
lazy from pypdfium2.raw import FPDF_ERR_PASSWORD, FPDF_ERR_SECURITY

from covey.formats.streams import MAX_RECORD_BYTES
from covey.ingest.readers.documents import ExtractedText, InvalidDocumentError, SkippedDocumentError

_PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe, even across documents.
# PDFium replaces a hyphen at the end of a line, and the line break, with one of these.
_DELETED_CHARACTERS = ("\x02", "\ufffe", "\r")


def _extract_pages(document: PdfDocument) -> str:
    texts = []
    length = 0
    for page in document:
        with closing(page), closing(page.get_textpage()) as text_page:
            texts.append(text_page.get_text_bounded())
        length += len(texts[-1])
        if length > MAX_RECORD_BYTES:
            raise InvalidDocumentError(
                f"the text of this PDF is over the limit of {MAX_RECORD_BYTES >> 20} MiB"
            )
    return "\n\n".join(texts)


def extract_pdf(data: bytes, declared_encoding: str | None) -> ExtractedText:
    """Return the text layer of every page, and the title in the document's properties."""
    try:
        open_document = PdfDocument  # The first use performs the lazy import.
    except ImportError:
        raise SkippedDocumentError("reading PDF needs pypdfium2; install covey[pdf]") from None
    try:
        with _PDFIUM_LOCK, closing(open_document(data)) as document:
            title = document.get_metadata_value("Title").strip()
            text = _extract_pages(document)
    except (PdfiumError, UnicodeDecodeError) as error:
        if getattr(error, "err_code", None) in (FPDF_ERR_PASSWORD, FPDF_ERR_SECURITY):
            raise SkippedDocumentError("an encrypted PDF; save it without a password") from None
        raise InvalidDocumentError(f"this is not a valid PDF file ({str(error).rstrip('.')})") from None
    if not text.strip():
        raise SkippedDocumentError("a PDF with no text layer; run OCR on it first")
    for character in _DELETED_CHARACTERS:
        text = text.replace(character, "")
    return ExtractedText(text.encode(errors="replace"), "", "" if title.lower() == "untitled" else title)
