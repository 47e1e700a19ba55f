"""MLflow's web interface, set up for comparing models instead of tracing language models."""

import logging
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from socket import socket
from typing import Any
from urllib.parse import quote

from aurora.adapters.mlflow.addresses import registry_uri, tracking_uri
from aurora.adapters.mlflow.connection import client
from aurora.adapters.mlflow.database import artifact_folder

#: Run before the interface starts. The browser keeps these choices, and a user can change them.
_OPENING = """<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";
if (!location.hash) location.replace("%s");
</script>"""


def serve(listener: socket, model: str | None) -> None:
    """Serve on a listening socket until interrupted. It opens on `model`, or on the list of all."""
    client()  # It makes the store, or names what is wrong with it.
    os.environ.update(MLFLOW_ENABLE_AI_GATEWAY="false", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    warnings.filterwarnings("ignore", "starlette.middleware.wsgi is deprecated")
    # The interface asks for such a link first, and then reads a local file in the usual way.
    handlers = logging.getLogger("mlflow.server.handlers")
    handlers.addFilter(lambda record: "Presigned download" not in record.getMessage())
    import uvicorn
    from mlflow.server import app as pages
    from mlflow.server.fastapi_app import create_fastapi_app
    from mlflow.server.handlers import initialize_backend_stores
    from starlette.responses import HTMLResponse, JSONResponse

    initialize_backend_stores(tracking_uri(), registry_uri(), artifact_folder().as_uri())
    mlflow = create_fastapi_app()
    opening = _OPENING % f"#/models/{quote(model or '', safe='')}".rstrip("/")
    index = Path(str(pages.static_folder), "index.html").read_text("utf-8")

    async def app(scope: Any, receive: Callable[..., Any], send: Callable[..., Any]) -> None:
        path = scope.get("path", "")
        if path == "/":
            await HTMLResponse(index.replace("<head>", f"<head>{opening}"))(scope, receive, send)
        elif "/mlflow/assistant/" in path:
            # It would look for coding agents, and run commands for whoever reaches the port.
            await JSONResponse({"detail": "The assistant is off."}, 403)(scope, receive, send)
        else:
            await mlflow(scope, receive, send)

    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
