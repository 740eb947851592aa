"""The web console: pages rendered on the server, whose buttons call the API."""

from journeyman.server.console.pages import router

__all__ = ["router"]
