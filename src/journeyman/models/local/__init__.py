"""A model that runs in this process, with no key and no server to start."""

from journeyman.models.local.sources import gguf_path

__all__ = ["gguf_path"]
