"""The page and its JSON routes."""

import ipaddress
import json
from dataclasses import asdict
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from temporalio.client import WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from counter import RPC_TIMEOUT, Counter, OrderPaused
from orders import BadInput, parse_order, parse_topping
from processes import Process
from workflows import PizzaOrder

STATIC = Path(__file__).with_name("static")
MAX_BODY_BYTES = 64 * 1024
ORDER = "/orders/{id:pizza-[0-9A-Za-z-]{1,64}}"
# The page loads nothing from elsewhere, and no other page may frame its buttons.
CONTENT_POLICY = "default-src 'self'; base-uri 'none'; frame-ancestors 'none'"


def create_app(counter: Counter, processes: list[Process]) -> web.Application:
    routes = web.RouteTableDef()
    routes.static("/static", STATIC)

    @routes.get("/")
    async def page(request: web.Request) -> web.FileResponse:
        return web.FileResponse(STATIC / "index.html")

    @routes.get("/shop")
    async def shop(request: web.Request) -> web.Response:
        return web.json_response(
            {
                "orders": [asdict(status) for status in counter.orders()],
                "processes": [
                    {"name": p.name, "state": p.state, "pid": p.pid, "restarts": p.restarts}
                    for p in processes
                ],
            }
        )

    @routes.post("/orders")
    async def place(request: web.Request) -> web.Response:
        status = await counter.place(parse_order(await read_object(request)))
        return web.json_response(asdict(status), status=201)

    @routes.get(ORDER)
    async def status(request: web.Request) -> web.Response:
        return web.json_response(asdict(await counter.status(request.match_info["id"])))

    @routes.post(ORDER + "/rush")
    async def rush(request: web.Request) -> web.Response:
        order = counter.handle(request.match_info["id"])
        await order.signal(PizzaOrder.rush_order, rpc_timeout=RPC_TIMEOUT)
        return web.json_response({}, status=202)

    @routes.post(ORDER + "/toppings")
    async def add_topping(request: web.Request) -> web.Response:
        topping = parse_topping((await read_object(request)).get("topping"))
        order = counter.handle(request.match_info["id"])
        await order.signal(PizzaOrder.add_extra_topping, topping, rpc_timeout=RPC_TIMEOUT)
        return web.json_response({}, status=202)

    @routes.post(ORDER + "/cancel")
    async def cancel(request: web.Request) -> web.Response:
        order = counter.handle(request.match_info["id"])
        # The server accepts the cancellation of a finished workflow, and does nothing.
        if (await order.describe(rpc_timeout=RPC_TIMEOUT)).close_time:
            return refusal(409, "That order is already finished.")
        await order.cancel(rpc_timeout=RPC_TIMEOUT)
        return web.json_response({}, status=202)

    @routes.post("/restart/{name:server|worker}")
    async def restart(request: web.Request) -> web.Response:
        (process,) = (p for p in processes if p.name == request.match_info["name"])
        if process.state != "up":
            return refusal(409, f"The {process.name} is already restarting.")
        process.kill()
        return web.json_response({}, status=202)

    app = web.Application(
        middlewares=[same_site_only, explain_errors], client_max_size=MAX_BODY_BYTES
    )
    app.add_routes(routes)
    return app


async def read_object(request: web.Request) -> dict[str, object]:
    try:
        fields = json.loads(await request.read())
    except (ValueError, RecursionError) as error:
        raise BadInput(f"The request is not JSON: {error}.") from error
    if not isinstance(fields, dict):
        raise BadInput("The request must be a JSON object.")
    return fields


def refusal(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


@web.middleware
async def same_site_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Keep other sites that the visitor has open from placing orders or killing processes."""
    try:
        # Any other name could be a stranger's, pointed at this machine (DNS rebinding).
        if request.url.host != "localhost":
            ipaddress.ip_address(request.url.host or "")
    except ValueError:
        return refusal(403, "Open the pizzeria as localhost, or by its IP address.")
    # Browsers name the calling site in every POST; programs such as curl name none.
    if request.headers.get("Origin") not in (None, f"http://{request.host}"):
        return refusal(403, "Requests from other sites are refused.")
    response = await handler(request)
    response.headers["Content-Security-Policy"] = CONTENT_POLICY
    response.headers["X-Content-Type-Options"] = "nosniff"
    return response


@web.middleware
async def explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except BadInput as error:
        return refusal(400, str(error))
    except web.HTTPRequestEntityTooLarge:
        return refusal(413, f"The request is larger than {MAX_BODY_BYTES} bytes.")
    except web.HTTPNotFound:
        return refusal(404, "There is no such page or order.")
    except OrderPaused:
        return refusal(409, "That order is paused.")
    except WorkflowQueryFailedError as error:
        return refusal(502, f"The worker could not answer for that order: {error}")
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            return refusal(404, "That order does not exist, or is already finished.")
        return refusal(503, f"The server or the worker did not answer ({error}). Try again.")
