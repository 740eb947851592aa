"""Built-in tools. Each works as it is in `tools=[...]`."""

from typing import TYPE_CHECKING

from journeyman.lazy import exports

if TYPE_CHECKING:
    from journeyman.tools.arithmetic import calculator as calculator
    from journeyman.tools.clock import current_time as current_time
    from journeyman.tools.code_mode import CodeMode as CodeMode
    from journeyman.tools.files import Files as Files
    from journeyman.tools.mcp_client import MCP as MCP
    from journeyman.tools.person import ask_user as ask_user
    from journeyman.tools.sandbox import Python as Python
    from journeyman.tools.sandbox import run_python as run_python

_MODULES = {
    "arithmetic": ["calculator"],
    "clock": ["current_time"],
    "code_mode": ["CodeMode"],
    "files": ["Files"],
    "mcp_client": ["MCP"],
    "person": ["ask_user"],
    "sandbox": ["Python", "run_python"],
}

if not TYPE_CHECKING:
    __all__, __getattr__, __dir__ = exports(__name__, _MODULES)
