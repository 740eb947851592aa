"""Health, and metrics for Prometheus."""

import time

import prometheus_client as prometheus
from fastapi import APIRouter, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from journeyman import events as e
from journeyman.messages import Json
from journeyman.server.gate import Caller
from journeyman.server.refusals import Refusal
from journeyman.server.service import Service

_registry = prometheus.CollectorRegistry()
prometheus.ProcessCollector(registry=_registry)
_NAMED: Json = {"namespace": "journeyman", "registry": _registry}
_waits = prometheus.Histogram(
    "request_seconds", "Until the reply begins.", ["route", "status"], **_NAMED
)
_active = prometheus.Gauge("active_runs", "In the journal, whoever drives them.", **_NAMED)
_runs = prometheus.Counter("runs", "Runs that reached a status here.", ["status"], **_NAMED)
_tokens = prometheus.Counter("tokens", "Read and written.", ["model", "kind"], **_NAMED)


def observe(event: e.Recorded) -> None:
    if isinstance(event, e.ModelReplied):
        _tokens.labels(event.model, "input").inc(event.usage.input_tokens)
        _tokens.labels(event.model, "output").inc(event.usage.output_tokens)
    elif status := e.STATUS_AFTER.get(type(event)):
        _runs.labels(status).inc()


def timed(app: ASGIApp) -> ASGIApp:
    async def timing(scope: Scope, receive: Receive, send: Send) -> None:
        began = time.monotonic()

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "name", "")
                _waits.labels(route, message["status"]).observe(time.monotonic() - began)
            await send(message)

        await app(scope, receive, sending)

    return timing


def router(service: Service) -> APIRouter:
    routes = APIRouter()

    @routes.get("/health")
    async def health() -> dict[str, str]:
        """It needs no key. 503 means that the server is draining, or cannot read its journal."""
        if service.is_draining:
            raise Refusal(503, "The server is shutting down.", 1)
        await service.journal.store.kept("health")
        return {"status": "ok"}

    @routes.get("/metrics", response_class=Response)
    async def metrics(access: Caller) -> Response:
        if access.key.tenant:
            raise Refusal(403, "Metrics cover all tenants, so they take an operator's key.")
        _active.set(len(await service.journal.store.active()))
        text = prometheus.generate_latest(_registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    return routes
