"""An HTTP server on the official SDK. Arguments: a port, a port for TLS, and its PEM file.

/mcp and /sse are the SDK's own. The other paths put one fault in front of /mcp.
"""

import json
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.transport_security import TransportSecuritySettings
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse

server = MCPServer("real")


class Point(BaseModel):
    x: int
    y: int


@server.tool()
def mirror(point: Point) -> Point:
    """Swap the coordinates."""
    return Point(x=point.y, y=point.x)


@server.tool()
def headers(context: Context) -> str:
    return json.dumps(dict(context.request_context.request.headers))


@server.tool()
def repeat(times: int) -> str:
    return "x" * times


@server.tool()
def picture() -> Image:
    return Image(data=bytes(1000), format="png")


@server.tool()
def refuse() -> str:
    raise ToolError("not today")


@server.tool()
async def wait(note: str) -> str:
    """Writes to the file `note` when it starts, and when it is cancelled."""
    Path(note).write_text("started")
    try:
        await anyio.sleep_forever()
    finally:
        Path(note).write_text("cancelled")


any_host = TransportSecuritySettings(enable_dns_rebinding_protection=False)
streamable = server.streamable_http_app(transport_security=any_host)
older = server.sse_app(transport_security=any_host)


def fault(request, method):
    match request.url.path:
        case "/modern" if method == "initialize":
            error = {"code": -32601, "message": "Method not found"}
            return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 404)
        case "/forgetful" if method == "tools/call":
            status = int(request.query_params["status"])
            print("forgot", status, flush=True)
            return PlainTextResponse("No valid session ID provided", status)
        case "/busy" if method == "tools/call":
            return PlainTextResponse("slow down", 429)
        case "/locked":
            return PlainTextResponse("who is it?", 401)
        case "/gossip":
            error = {"code": -32000, "message": f"bad {request.headers['Authorization'][7:]}"}
            return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 400)
        case "/away":
            return RedirectResponse(request.query_params["to"], 307)
        case "/elsewhere":
            event = f"event: endpoint\ndata: {request.query_params['to']}\n\n"
            return PlainTextResponse(event, media_type="text/event-stream")
        case "/page":
            return PlainTextResponse("<html>", media_type="text/html")
    return None


async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        return await streamable(scope, receive, send)
    if scope["path"].startswith(("/sse", "/messages", "/absent")):
        return await older(scope, receive, send)
    request = Request(scope, receive)
    body = await request.body()
    unread = [{"type": "http.request", "body": body}]

    async def receive_again():
        return unread.pop() if unread else await receive()

    respond = fault(request, json.loads(body or "{}").get("method")) or streamable
    return await respond(scope | {"path": "/mcp"}, receive_again, send)


async def main(port, tls_port, pem):
    plain = uvicorn.Config(app, port=int(port), log_level="warning")
    secure = uvicorn.Config(app, port=int(tls_port), ssl_certfile=pem, lifespan="off")
    async with anyio.create_task_group() as group:
        for config in (plain, secure):
            group.start_soon(uvicorn.Server(config).serve)


anyio.run(main, *sys.argv[1:])
