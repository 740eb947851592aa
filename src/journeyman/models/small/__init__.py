"""Tools for a model that is too small to be trusted with them alone."""

from journeyman.models.small.guide import Guided, guided

__all__ = ["Guided", "guided"]
