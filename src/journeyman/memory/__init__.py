"""What an agent keeps in mind beyond its messages."""

from typing import TYPE_CHECKING

from journeyman.lazy import exports

if TYPE_CHECKING:
    from journeyman.memory.long_term import Fact as Fact
    from journeyman.memory.long_term import Memory as Memory
    from journeyman.memory.working import Scratchpad as Scratchpad

_MODULES = {"long_term": ["Fact", "Memory"], "working": ["Scratchpad"]}

if not TYPE_CHECKING:
    __all__, __getattr__, __dir__ = exports(__name__, _MODULES)
