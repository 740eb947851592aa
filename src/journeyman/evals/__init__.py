"""Runs agents on cases, and checks what they did."""

from journeyman.evals.cases import Case, load_cases
from journeyman.evals.report import Report, Score
from journeyman.evals.results import Result
from journeyman.evals.running import evaluate, evaluate_sync

__all__ = ["Case", "Report", "Result", "Score", "evaluate", "evaluate_sync", "load_cases"]
