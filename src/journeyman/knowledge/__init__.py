"""Answers from your documents, with citations that are checked."""

from journeyman.knowledge.citations import Answer, Citation
from journeyman.knowledge.folder import Progress, Report
from journeyman.knowledge.library import Knowledge
from journeyman.knowledge.passage import Passage

__all__ = ["Answer", "Citation", "Knowledge", "Passage", "Progress", "Report"]
