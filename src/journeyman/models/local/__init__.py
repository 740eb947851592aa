"""A model that runs in this process, with no key and no server to start."""

from journeyman.models.local.model import Local
from journeyman.models.local.progress import Abandoned
from journeyman.models.local.sources import gguf_path

__all__ = ["Abandoned", "Local", "gguf_path"]
