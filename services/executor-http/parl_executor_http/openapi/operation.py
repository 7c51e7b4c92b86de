"""One operation of a description as an endpoint, with the schemas of its arguments and result."""

from dataclasses import dataclass, replace

from parl_executor.declaring.auth import check_header_name
from parl_executor.declaring.tables import located
from parl_executor_http.endpoint import (
    JSON,
    PLACEHOLDER,
    UNTYPED,
    Address,
    Endpoint,
    Slot,
    base_type,
    is_json,
)
from parl_executor_http.openapi import keywords, swagger
from parl_executor_http.openapi.arguments import Argument, by_name
from parl_executor_http.openapi.bodies import Bodies
from parl_executor_http.openapi.document import Operation
from parl_executor_http.openapi.files import Files
from parl_executor_http.openapi.parts import Content, Parameter, Unsupported
from parl_executor_http.openapi.schemas import Schema, Schemas
from parl_executor_http.options import IDEMPOTENCY_KEY, Options

_DESCRIPTION_CHARS = 400


@dataclass(frozen=True, slots=True)
class Translation:
    endpoint: Endpoint
    description: str
    parameters: Schema
    returns: Schema | None
    declares_key: bool


class Translator:
    def __init__(self, files: Files) -> None:
        self._files, self._schemas = files, Schemas(files)
        self._bodies = Bodies(self._schemas)

    def translate(self, operation: Operation, base: Address, options: Options) -> Translation:
        details = operation.details
        if isinstance(details, swagger.SwaggerOperationInfo):
            details = swagger.upgrade(details, self._files)
            operation = replace(operation, details=details)
        address = Address.parse(f"{base.origin}{base.path.rstrip('/')}{operation.path}")
        address = replace(address, query="&".join(filter(None, [base.query, address.query])))
        if "{" in address.query:
            raise Unsupported("has a placeholder after the ? of its path")
        declared = self._declared(operation)
        arguments = self._parameters(declared, address, options)
        endpoint = Endpoint(operation.method, address, [], options)
        with located("requestBody"):
            written = Content.read(details.body, self._files)
            if written.content:
                body = self._bodies.translate(written)
                arguments += body.arguments
                endpoint = replace(
                    endpoint,
                    media_type=body.media_type,
                    list_media_type=body.list_media_type,
                    needs_body=written.required,
                )
        named = by_name(arguments)
        with located("responses"):
            accept, returns = self._response(operation)
        slots = [argument.slot for argument in named.values()]
        summary = keywords.first_paragraph(details.summary, _DESCRIPTION_CHARS)
        more = keywords.first_paragraph(details.description, _DESCRIPTION_CHARS)
        if summary and more and not more.startswith(summary.rstrip(".")):
            more = f"{summary.rstrip('.')}. {more}"
        return Translation(
            replace(endpoint, slots=slots, accept=accept or endpoint.accept),
            more or summary or operation.route,
            self._schemas.parameters(
                {name: argument.rules for name, argument in named.items()},
                [name for name, argument in named.items() if argument.required],
            ),
            returns,
            declares_key=("header", IDEMPOTENCY_KEY.lower()) in declared,
        )

    def _declared(self, operation: Operation) -> dict[tuple[str, str], Parameter]:
        """An operation's parameter replaces the path item's with the same place and name."""
        declared = {}
        for written in operation.details.parameters:
            with located("parameters"):
                each = Parameter.read(written, self._files)
            name = each.name.lower() if each.place == "header" else each.name
            declared[str(each.place), name] = each
        return declared

    def _parameters(
        self, declared: dict[tuple[str, str], Parameter], address: Address, options: Options
    ) -> list[Argument]:
        in_path = [
            declared.get(("path", name))
            or Parameter.model_validate({"name": name, "in": "path", "schema": UNTYPED})
            for name in dict.fromkeys(PLACEHOLDER.findall(address.path))
        ]
        fixed = {pair.partition("=")[0] for pair in address.query.split("&")}
        arguments = []
        for each in (*in_path, *(p for p in declared.values() if p.place != "path")):
            if each.place == "cookie":
                if each.required and "cookie" not in map(str.lower, options.credentials.headers):
                    raise Unsupported(f"needs the cookie {each.name}")
                continue
            if options.reserves(each.place, each.name) or (
                each.place == "query" and each.name in fixed
            ):
                continue
            if each.place == "header" and each.name.lower() == "accept":  # OpenAPI ignores it.
                continue
            rules, style = each.rules, each.style
            for media_type, media in each.content.items():
                rules, style = media.rules, "json" if is_json(media_type) else None
            if each.description and isinstance(rules, dict | None):
                rules = (rules or {}) | {"description": each.description}
            with located(f"parameters.{each.name}"):
                if each.place == "header":
                    check_header_name("name", each.name)
                slot = Slot.of(
                    each.name, each.place, each.name, style, each.explode, each.separators
                )
                keywords.types(self._schemas.merged(rules))
            arguments.append(Argument(slot, rules, each.required or each.place == "path"))
        return arguments

    def _response(self, operation: Operation) -> tuple[str | None, Schema | None]:
        """The media type to accept, and its schema, from the first success that has JSON."""
        responses = operation.details.responses
        successes = sorted(status for status in responses if status.startswith("2"))
        for status in successes or responses.keys() & {"default"}:
            content = Content.read(responses[status], self._files).content
            for name in sorted(content, key=lambda name: base_type(name) != JSON):
                if (is_json(name) or name == "*/*") and operation.method != "HEAD":
                    # A lone default often describes the errors.
                    returns = self._schemas.returns(content[name].rules) if successes else None
                    return None if "*" in name or not name.isprintable() else name, returns
        return None, None
