"""The two tools on the MCP SDK's server, over standard input and output or behind the gateway."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any, TextIO

import anyio
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from parl.client import Client
from parl_cli.mcp_server import list_tools
from parl_cli.mcp_server.elicitation import can_elicit
from parl_cli.mcp_server.run_plan import NAME, Arguments, Progress, RunPlan, User, describe
from parl_gateway.context import Context
from parl_gateway.errors import Refusal
from parl_gateway.tokens import APPROVE, SUBMIT, Caller
from parl_schemas.errors import ParlError, explain
from parl_schemas.outcomes import Status
from parl_schemas.plan_text import as_json
from parl_schemas.values import printable

PATH = "/mcp"

Request = ServerRequestContext[Any, Any]


@asynccontextmanager
async def _server(client: Client, context: Context, local: Caller) -> AsyncIterator[Server[Any]]:
    tool = RunPlan(client, context.starter)

    def caller(request: Request) -> Caller:
        found: Caller = local if request.request is None else request.request.user
        return found

    def user(request: Request, call: types.CallToolRequestParams | None = None) -> User:
        session = request.session

        async def elicit(form: types.ElicitRequestFormParams) -> types.ElicitResult:
            return await session.elicit_form(
                form.message, form.requested_schema, request.request_id
            )

        is_modern = session.protocol_version in MODERN_PROTOCOL_VERSIONS
        can_answer = can_elicit(session.client_capabilities) and (
            is_modern or session.can_send_request
        )
        can_answer &= not caller(request).scopes.isdisjoint({SUBMIT, APPROVE})
        answers, state = (call.input_responses, call.request_state) if call else (None, None)
        return User(can_answer, None if is_modern else elicit, answers or {}, state)

    async def on_list_tools(request: Request, _: object) -> types.ListToolsResult:
        await context.refresh()
        may_ask = user(request).can_answer
        offered = client.offered_tools.for_tenant(caller(request).tenant, may_ask=may_ask)
        reads = not any(spec.profile.has_effects for spec in offered.specs.values())
        described = types.Tool(
            name=NAME,
            description=describe(offered),
            input_schema=Arguments.model_json_schema(),
            annotations=types.ToolAnnotations(read_only_hint=reads),
        )
        lister = types.Tool(
            name=list_tools.NAME,
            description=list_tools.DESCRIPTION,
            input_schema=list_tools.Arguments.model_json_schema(),
            annotations=types.ToolAnnotations(read_only_hint=True),
        )
        return types.ListToolsResult(tools=[described, lister])

    async def on_call_tool(
        request: Request, call: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        try:
            if call.name == list_tools.NAME:
                wanted = list_tools.Arguments.model_validate(call.arguments or {})
                await context.refresh()
                tenant, may_ask = caller(request).tenant, user(request).can_answer
                text = list_tools.page(client.offered_tools, tenant, wanted, may_ask)
                return types.CallToolResult(content=[types.TextContent(text=text)])
            if call.name != NAME:
                return _error(f"call {call.name} in a plan, and give that to {NAME}")
            arguments = Arguments.model_validate(call.arguments or {})
            progress = Progress(request.session.report_progress)
            report = await tool.call(arguments, caller(request), progress, user(request, call))
        except ValidationError as error:
            return _error(explain(error))
        except (ParlError, Refusal) as error:
            return _error(str(error))
        if isinstance(report, types.InputRequiredResult):
            return report
        return types.CallToolResult(
            content=[types.TextContent(text=as_json(report))],
            structured_content=report,
            is_error=report["status"] in (Status.FAILED, Status.CANCELLED),
        )

    try:
        yield Server(
            "parl",
            version=version("parl-runtime"),
            on_list_tools=on_list_tools,
            on_call_tool=on_call_tool,
        )
    finally:
        await tool.close()


def _error(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=printable(text))], is_error=True)


async def on_stdio(client: Client, context: Context, tenant: str, stdout: TextIO) -> None:
    """Serves until standard input ends."""
    try:
        async with (
            _server(client, context, Caller(tenant)) as server,
            stdio_server(stdout=anyio.wrap_file(stdout)) as (reading, writing),
        ):
            await server.run(reading, writing, server.create_initialization_options())
    finally:
        await context.starter.close()


@asynccontextmanager
async def on_http(client: Client, context: Context) -> AsyncIterator[None]:
    """Adds the MCP route to the gateway, which checks origins and tokens. There are no sessions,
    so any copy of the process can serve any request."""
    async with _server(client, context, Caller()) as server:
        limit = context.settings.max_body_bytes
        manager = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=limit)
        context.extras[PATH] = StreamableHTTPASGIApp(manager)
        async with manager.run():
            yield
