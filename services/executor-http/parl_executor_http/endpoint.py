"""Turns a call's arguments into a request, and keeps each argument from escaping its place."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from pydantic_core import to_json
from yarl import URL

from parl_executor.tool import BadArguments
from parl_executor_http import styles
from parl_executor_http.options import Options
from parl_schemas.errors import ConfigError

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
UNTYPED = {"type": ["string", "number"]}  # The schema of a placeholder that has none declared.

_URL = re.compile(r"(https?://[^/?#]+)([^?#]*)\??([^#]*)(?:#.*)?", re.IGNORECASE)
_SLASH = re.compile(r"[/\\]")
# What some URL parsers drop from a decoded segment: its tail, or blanks and control characters.
_DROPPED = re.compile(r"[;?#\x00].*|[\s\x00-\x1f]", re.DOTALL)


def is_json(media_type: str) -> bool:
    return base_type(media_type).endswith(("/json", "+json"))


def base_type(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


@dataclass(frozen=True, slots=True)
class Address:
    """A URL whose host is fixed. The path and the query may hold placeholders."""

    origin: str
    path: str
    query: str

    @classmethod
    def parse(cls, url: str) -> "Address":
        """No error message quotes the URL, which may hold a secret."""
        if not (found := _URL.fullmatch(url.strip())):
            raise ConfigError("expected a URL that starts with http:// or https:// and a host")
        origin, path, query = found.groups()
        if "{" in origin:
            raise ConfigError("an argument can't choose the host; put placeholders after a /")
        if "@" in origin:
            raise ConfigError('it holds a user name; use auth = { basic = "$USER:$PASSWORD" }')
        try:
            parsed = URL(origin).origin()
            if not re.fullmatch(r"[\w.:%-]+", parsed.raw_host or ""):
                raise ValueError
            (parsed.raw_host or "").encode("idna")  # Fails now if the resolver would.
        except ValueError:
            raise ConfigError("its host or its port is not valid") from None
        if re.search("[{}]", PLACEHOLDER.sub("", f"{path}?{query}")):
            raise ConfigError("a brace is not part of a {placeholder}; write it as %7B or %7D")
        return cls(str(parsed), _escape_literals(path) or "/", _escape_literals(query))


def _escape_literals(template: str) -> str:
    parts = PLACEHOLDER.split(template)
    return "".join(
        f"{{{part}}}" if index % 2 else quote(part, safe="%/?:@!$&'()*+,;=")
        for index, part in enumerate(parts)
    )


@dataclass(frozen=True, slots=True)
class Slot:
    """Where in the request one argument goes, and how it is serialized."""

    argument: str
    place: str  # path, query, header, body (as one of its fields), or whole_body
    name: str  # The server's name for the argument.
    style: str = "form"
    explode: bool = True
    separators: str = ""  # For a list of lists: what joins the items of each inner level.
    fields: tuple["Slot", ...] = ()  # For a whole form: the fields that have their own style.

    @classmethod
    def of(
        cls,
        argument: str,
        place: str,
        name: str,
        style: str | None,
        explode: bool | None,
        separators: str = "",
    ) -> "Slot":
        known = styles.STYLES.get(place, ("form",))
        style = style or known[0]
        if style not in known:
            raise ConfigError(f"style: in the {place}, expected one of {', '.join(known)}")
        explode = style == "form" if explode is None else explode
        return cls(argument, place, name, style, explode, separators)

    def flat(self, value: Any) -> Any:
        if self.separators and isinstance(value, list):
            return [styles.joined(item, self.separators) for item in value]
        return value


@dataclass(frozen=True, slots=True, repr=False)
class Request:
    method: str
    url: URL
    headers: dict[str, str]
    body: bytes | None


@dataclass(frozen=True, repr=False)
class Endpoint:
    method: str
    address: Address
    slots: list[Slot]
    options: Options
    media_type: str = JSON
    list_media_type: str | None = None  # For a body that is a list, if that has a different type.
    needs_body: bool = False  # Even if no argument goes into it.
    accept: str = f"{JSON}, */*;q=0.5"
    defaults: dict[str, Any] = field(default_factory=dict)  # Sent for arguments that are left out.

    def request(self, args: dict[str, Any]) -> Request:
        args = self.defaults | args
        given: dict[str, list[tuple[Slot, Any]]] = {}
        for slot in self.slots:
            if slot.argument in args:
                given.setdefault(slot.place, []).append((slot, args[slot.argument]))
        whole = given.get("whole_body", [])
        body = self._body(given.get("body", []), whole)
        headers = {"accept": self.accept}
        if body is not None:
            is_list = any(isinstance(value, list) for _, value in whole)
            headers["content-type"] = (is_list and self.list_media_type) or self.media_type
        for slot, value in given.get("header", []):
            if value is not None:
                headers[slot.name.lower()] = _header(slot, value)
        headers |= {name.lower(): value for name, value in self.options.credentials.headers.items()}
        path, query = self._path(given.get("path", [])), self._query(given.get("query", []), args)
        # Marked as encoded, or yarl would decode and normalise what has just been checked.
        url = URL(f"{self.address.origin}{path}{'?' if query else ''}{query}", encoded=True)
        return Request(self.method, url, headers, body)

    def _path(self, given: list[tuple[Slot, Any]]) -> str:
        texts = {}
        for slot, value in given:
            if value in (None, "", [], {}, [""]):
                raise BadArguments(f"{slot.argument}: a part of the path can't be empty")
            texts[slot.name] = styles.inline(slot.name, slot.flat(value), slot.style, slot.explode)
        segments = []
        for template in self.address.path.split("/"):
            segment = PLACEHOLDER.sub(lambda found: texts[found[1]], template)
            if names := PLACEHOLDER.findall(template):
                self._check_segment(", ".join(names), segment)
            segments.append(segment)
        return "/".join(segments)

    def _check_segment(self, names: str, segment: str) -> None:
        # Escaping is not enough: many servers decode before they route, and behind a proxy twice.
        parts = _SLASH.split(unquote(unquote(segment)))
        if any(_DROPPED.sub("", part) in (".", "..") for part in parts):
            raise BadArguments(f"{names}: a part of the path can't be . or ..")
        if len(parts) > 1 and not (self.options.encoded_slashes and all(parts)):
            raise BadArguments(f"{names}: a part of the path can't hold a slash")

    def _query(self, given: list[tuple[Slot, Any]], args: dict[str, Any]) -> str:
        fixed = PLACEHOLDER.sub(lambda found: styles.escape(args[found[1]]), self.address.query)
        secret = [(key, styles.escape(v)) for key, v in self.options.credentials.query.items()]
        taken = [key for key, _ in (*parse_qsl(fixed, keep_blank_values=True), *secret)]
        taken += [slot.name for slot in self.slots if slot.place == "query"]
        return "&".join(filter(None, [fixed, _form(given, taken), styles.join(secret)]))

    def _body(self, fields: list[tuple[Slot, Any]], whole: list[tuple[Slot, Any]]) -> bytes | None:
        if not (fields or whole or self.needs_body):
            return None
        if base_type(self.media_type) == FORM:
            taken = [slot.name for slot in self.slots if slot.place == "body"]
            return _form(fields or _form_fields(whole), taken).encode()
        value = whole[0][1] if whole else {slot.name: value for slot, value in fields}
        return to_json(value) if is_json(self.media_type) else styles.text(value).encode()


def _header(slot: Slot, value: Any) -> str:
    serialized = styles.inline(slot.name, slot.flat(value), slot.style, slot.explode, styles.text)
    if not serialized.isprintable():
        raise BadArguments(f"{slot.argument}: a header can't hold a control character")
    return serialized


def _form_fields(whole: list[tuple[Slot, Any]]) -> list[tuple[Slot, Any]]:
    """The fields of a form that is given as one object."""
    match whole:
        case [(Slot(style="form", explode=True) as slot, dict(value))]:
            styled = {each.name: each for each in slot.fields}
            return [
                (styled.get(key) or _plain_field(slot, key, item), item)
                for key, item in value.items()
            ]
    return whole


def _plain_field(whole: Slot, key: str, value: Any) -> Slot:
    return Slot(whole.argument, "body", key, "json" if isinstance(value, dict) else "form")


def _form(given: list[tuple[Slot, Any]], taken: list[str]) -> str:
    pairs = []
    for slot, value in given:
        own = styles.pairs(
            slot.name, slot.flat(value), slot.style, slot.explode, slot.place != "query"
        )
        if isinstance(value, dict) and slot.style not in ("deepObject", "json") and slot.explode:
            # An exploded object's keys become query keys, and could replace the credentials.
            others = {name.lower() for name in taken if name != slot.name}
            for key, _ in own:
                if others & {key.lower(), key.lower().partition("[")[0]}:
                    raise BadArguments(
                        f"{slot.argument}: the key {key} is not this object's to set"
                    )
        pairs += own
    return styles.join(pairs)
