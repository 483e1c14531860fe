"""Replaces `<!-- grpc-api -->` with the calls, messages and enums of proto/treadle/v1/."""

import html
import re
import subprocess
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
    ServiceDescriptorProto,
)

_ROOT = Path(__file__).resolve().parents[2]
_MARKER = "<!-- grpc-api -->"
_PACKAGE = ".treadle.v1."

_Location = tuple[int, ...]
"""How protoc names an element: by the field numbers and indexes that lead to it from its file."""


def on_page_markdown(markdown: str, **_: object) -> str:
    if _MARKER not in markdown:
        return markdown
    sections = (section for file in _compile() for section in _File(file).sections())
    return markdown.replace(_MARKER, "\n\n".join(sections))


def _compile() -> list[FileDescriptorProto]:
    """Returns the files with their comments, which the client's generated modules lack."""
    protoc = [_ROOT / ".envs/server/bin/protoc", "--include_source_info", "-o", "/dev/stdout"]
    sources = sorted((_ROOT / "proto/treadle/v1").glob("*.proto"))
    compiled = subprocess.check_output([*map(str, [*protoc, "-I", _ROOT / "proto", *sources])])
    return sorted(FileDescriptorSet.FromString(compiled).file, key=lambda file: not file.service)


class _File:
    """Renders one .proto file as Markdown."""

    def __init__(self, file: FileDescriptorProto) -> None:
        self._file = file
        self._comments = {
            tuple(each.path): each.leading_comments for each in file.source_code_info.location
        }

    def sections(self) -> Iterator[str]:
        file = self._file
        for index, service in enumerate(file.service):
            yield from self._service(service, (file.SERVICE_FIELD_NUMBER, index))
        yield f"## `{Path(file.name).name}`"
        for index, message in enumerate(file.message_type):
            yield from self._message(message, "", (file.MESSAGE_TYPE_FIELD_NUMBER, index))
        for index, enum in enumerate(file.enum_type):
            yield from self._enum(enum, "", (file.ENUM_TYPE_FIELD_NUMBER, index))

    def _service(self, service: ServiceDescriptorProto, at: _Location) -> Iterator[str]:
        yield f"## {service.name}"
        yield self._comment(at)
        for index, method in enumerate(service.method):
            request = "a stream of " * method.client_streaming + _link(method.input_type)
            response = "a stream of " * method.server_streaming + _link(method.output_type)
            yield f"### {method.name}"
            yield self._comment((*at, service.METHOD_FIELD_NUMBER, index))
            yield f"Takes {request}, and returns {response}."

    def _message(self, message: DescriptorProto, scope: str, at: _Location) -> Iterator[str]:
        name = scope + message.name
        yield f"### {name}"
        yield self._comment(at)
        rows = [
            (field.name, _type_of(field, message), (*at, message.FIELD_FIELD_NUMBER, index))
            for index, field in enumerate(message.field)
        ]
        yield self._table("Field", "Type", rows) if rows else "It has no fields."
        for index, oneof in enumerate(message.oneof_decl):
            if members := [f"`{it.name}`" for it in message.field if _oneof_of(it) == index]:
                comment = self._comment((*at, message.ONEOF_DECL_FIELD_NUMBER, index))
                yield f"`{oneof.name}` is one of {', '.join(members)}. {comment}"
        for index, nested in enumerate(message.nested_type):
            if not nested.options.map_entry:
                inner = (*at, message.NESTED_TYPE_FIELD_NUMBER, index)
                yield from self._message(nested, f"{name}.", inner)
        for index, enum in enumerate(message.enum_type):
            yield from self._enum(enum, f"{name}.", (*at, message.ENUM_TYPE_FIELD_NUMBER, index))

    def _enum(self, enum: EnumDescriptorProto, scope: str, at: _Location) -> Iterator[str]:
        yield f"### {scope}{enum.name}"
        yield self._comment(at)
        rows = [
            (value.name, str(value.number), (*at, enum.VALUE_FIELD_NUMBER, index))
            for index, value in enumerate(enum.value)
        ]
        yield self._table("Value", "Number", rows)

    def _table(self, first: str, second: str, rows: Iterable[tuple[str, str, _Location]]) -> str:
        lines = [f"| {first} | {second} | Meaning |", "|---|---|---|"]
        for name, detail, at in rows:
            meaning = " ".join(self._comment(at).replace("|", r"\|").split())
            lines.append(f"| `{name}` | {detail} | {meaning} |")
        return "\n".join(lines)

    def _comment(self, at: _Location) -> str:
        """A comment is plain text, in which only backticks are markup."""

        def escape(prose: str) -> str:
            return re.sub(r"[*\[]", r"\\\g<0>", html.escape(prose, quote=False))

        parts = textwrap.dedent(self._comments.get(at, "")).strip().split("`")
        parts[::2] = map(escape, parts[::2])
        return "`".join(parts)


def _oneof_of(field: FieldDescriptorProto) -> int | None:
    """protoc gives an `optional` field a oneof of its own, which the source does not have."""
    is_member = field.HasField("oneof_index") and not field.proto3_optional
    return field.oneof_index if is_member else None


def _type_of(field: FieldDescriptorProto, message: DescriptorProto) -> str:
    for nested in message.nested_type:
        if nested.options.map_entry and field.type_name.endswith(f".{nested.name}"):
            key, value = (_type_of(each, nested) for each in nested.field)
            return f"map from {key} to {value}"
    scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    name = _link(field.type_name) if field.type_name else f"`{scalar}`"
    if field.label == field.LABEL_REPEATED:
        return f"repeated {name}"
    return f"optional {name}" if field.proto3_optional else name


def _link(full_name: str) -> str:
    if not full_name.startswith(_PACKAGE):
        return f"`{full_name.lstrip('.')}`"
    name = full_name.removeprefix(_PACKAGE)
    return f"[{name}](#{name.lower().replace('.', '')})"
