"""What an agent keeps in mind beyond its messages."""

from journeyman.memory.working import Scratchpad

__all__ = ["Scratchpad"]
