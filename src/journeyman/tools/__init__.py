"""Built-in tools. Each works as it is in `tools=[...]`."""

from journeyman.tools.arithmetic import calculator
from journeyman.tools.clock import current_time
from journeyman.tools.files import Files
from journeyman.tools.person import ask_user

__all__ = ["Files", "ask_user", "calculator", "current_time"]
