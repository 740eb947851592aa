"""Serves agents and workflows to many tenants over HTTP."""

from typing import TYPE_CHECKING, Any

from journeyman.errors import needs_extra
from journeyman.server.keys import Keys
from journeyman.store import tenant_of

if TYPE_CHECKING:
    from journeyman.server.app import create_app

__all__ = ["Keys", "create_app", "tenant_of"]


def __getattr__(name: str) -> Any:
    if name != "create_app":
        raise AttributeError(name)
    with needs_extra("server"):
        from journeyman.server.app import create_app
    return create_app
