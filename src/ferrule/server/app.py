"""The web application: the routes behind their guard, and the errors that no route caught."""

from __future__ import annotations

from typing import TYPE_CHECKING

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ferrule.core.errors import FerruleError, Refusal, brief, first_line
from ferrule.core.settings import ServerSettings
from ferrule.server import routes
from ferrule.server.access import Guard
from ferrule.server.batching.worker import BatchWorker
from ferrule.server.projects.worker import ProjectWorker
from ferrule.server.route import exchange_route
from ferrule.server.storage.folder import DataFolder, MemoryFolder
from ferrule.serving.job import Caller
from ferrule.serving.service import Service, new_id

if TYPE_CHECKING:
    from ferrule.server.tuned_model import TunedModel


def create_app(
    service: Service, settings: ServerSettings, takes_work: bool = True, tuned: TunedModel | None = None
) -> Starlette:
    middleware = [Middleware(Guard, service, settings)]
    if settings.allowed_origins:
        cors = Middleware(
            CORSMiddleware, allow_origins=settings.allowed_origins, allow_methods=["*"], allow_headers=["*"]
        )
        middleware.insert(0, cors)
    handlers = dict.fromkeys((FerruleError, HTTPException, ClientDisconnect, Exception), _on_error)
    working = routes.WORKING
    if tuned:
        from ferrule.server.dialects.openai.tuned_chat import TunedChat

        working = [exchange_route(each.path, TunedChat) if each.path == routes.CHAT_PATH else each for each in working]
    app = Starlette(
        routes=[*(working + routes.STORING) * takes_work, *routes.OTHERS, *routes.OPEN, *routes.CHANGING],
        middleware=middleware,
        exception_handlers=handlers,
    )
    app.state.service, app.state.tuned, app.state.server_settings = service, tuned, settings
    app.state.data_folder = DataFolder(settings, service.tuned_name or service.settings.name)
    app.state.batch_worker = BatchWorker(app, service, app.state.data_folder)
    projects = app.state.data_folder if settings.store else MemoryFolder(settings, app.state.data_folder.model)
    app.state.project_folder, app.state.project_worker = projects, ProjectWorker(app, service, projects)
    return app


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=400)
    dialect = routes.dialect_at(request.scope["path"])
    if isinstance(error, HTTPException):
        failure = Refusal(None, f"{error.detail}: {request.method} {brief(request.url.path)}")
        failure.status = error.status_code
        return dialect.error_response(failure, error.headers or {}, new_id())
    known = error if isinstance(error, FerruleError) else FerruleError(f"The request failed: {first_line(error)}")
    job = request.app.state.service.start(Caller(id=new_id()), [], known)  # so that it is logged and counted
    return dialect.error_response(known, {"x-request-id": job.id}, job.id)
