"""Turns the files that people keep into text."""

from journeyman.documents.html import html_markdown
from journeyman.documents.pdf import pdf_pages
from journeyman.documents.section import Unreadable

__all__ = ["Unreadable", "html_markdown", "pdf_pages"]
