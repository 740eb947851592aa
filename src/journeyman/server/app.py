"""Puts the server together."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from journeyman import driver
from journeyman.errors import JourneymanError, UsageError
from journeyman.journal import Journal, JournalTarget
from journeyman.server import api, completions, forms, monitoring
from journeyman.server.catalog import Catalog, Deps, Served
from journeyman.server.console import pages
from journeyman.server.gate import Gate, refuse
from journeyman.server.refusals import Refusal
from journeyman.server.runner import InProcess, Runner
from journeyman.server.service import MAX_RUNS, Service


def create_app(
    agents: Iterable[Served],
    journal: JournalTarget,
    *,
    deps: Deps | None = None,
    max_runs: int = MAX_RUNS,
    runner: Callable[[Catalog], Runner] = InProcess,
) -> FastAPI:
    """The API and the console, to run with any ASGI server or to mount in another app.

        agents = create_app([support], "runs.db", deps=lambda tenant, user: shops[tenant])
        app = FastAPI(lifespan=agents.router.lifespan_context)
        app.mount("/agents", agents)

    Args:
        journal: Where runs and keys are kept, whatever journal the agents name themselves.
        deps: A function, sync or async, from the tenant and its user to a run's `ctx.deps`.
        max_runs: How many runs this process drives at once. More get a 503.
    """
    if journal is None:
        raise UsageError("A server needs a journal for its keys and runs, such as 'runs.db'.")
    catalog = Catalog(agents, Journal.of(journal), deps)
    service = Service(catalog, runner(catalog), max_runs)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        service.start()
        yield
        await service.close()

    problem: Any = {"model": forms.Problem, "description": "The message names the cause."}
    app = FastAPIOffline(
        title="Journeyman",
        version=version("journeyman"),
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=lifespan,
        responses={"4XX": problem, "503": problem},
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service, app.state.rows = service, {}
    app.add_middleware(Gate, service)
    app.add_middleware(monitoring.timed)
    app.add_exception_handler(JourneymanError, refuse)
    app.add_exception_handler(RequestValidationError, _invalid)
    app.add_exception_handler(HTTPException, _unrouted)
    for router in (api.router, completions.router, monitoring.router(service)):
        app.include_router(router)
    app.include_router(pages.router, include_in_schema=False)
    if monitoring.observe not in driver.observers:
        driver.observers.append(monitoring.observe)
    return app


async def _invalid(request: Request, error: Any) -> Response:
    """FastAPI's own reply would echo the whole input."""
    causes = (f"{'.'.join(map(str, one['loc']))[:200]}: {one['msg']}" for one in error.errors()[:5])
    hint = " Send it as application/json." if isinstance(error.body, bytes) else ""
    return await refuse(request, Refusal(422, f"{'; '.join(causes)}.{hint}", code="UsageError"))


async def _unrouted(request: Request, error: Any) -> Response:
    response = await refuse(request, Refusal(error.status_code, error.detail))
    response.headers.update(error.headers or {})
    return response
