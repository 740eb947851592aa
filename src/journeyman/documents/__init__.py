"""Turns the files that people keep into text."""

from journeyman.documents.formats import MAX_BYTES, SUFFIXES, read
from journeyman.documents.html import html_markdown
from journeyman.documents.pdf import pdf_pages
from journeyman.documents.section import Section, Unreadable

__all__ = ["MAX_BYTES", "SUFFIXES", "Section", "Unreadable", "html_markdown", "pdf_pages", "read"]
