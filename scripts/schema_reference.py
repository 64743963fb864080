"""The schema reference, as Markdown made from the comments in the .proto files."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.descriptor_pb2 import (
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
)

_HEAD = """# Schema reference

Generated from `proto/maptools/v1/` by `make proto`. Start at [Mapping](#mapping) for artifacts,
[Deployment](#deployment) for runtimes and [MaptoolsService](#maptoolsservice) for the server.
"""
_PACKAGE = ".maptools.v1."


def schema_reference(files: FileDescriptorSet) -> str:
    parts = [_HEAD]
    for file in sorted(files.file, key=lambda file: file.name):
        parts += [f"## {file.name.rpartition('/')[2]}\n", *_File(file).sections()]
    return "\n".join(parts)


def _link(type_name: str) -> str:
    name = type_name.removeprefix(_PACKAGE)
    return f"[{name}](#{name.lower()})" if name != type_name else name.lstrip(".")


def _type(field: FieldDescriptorProto) -> str:
    scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    repeated = field.label == FieldDescriptorProto.LABEL_REPEATED
    label = "repeated " if repeated else "optional " if field.proto3_optional else ""
    return label + (_link(field.type_name) if field.type_name else scalar)


class _File:
    def __init__(self, file: FileDescriptorProto) -> None:
        self.file = file
        self.places = {tuple(place.path): place for place in file.source_code_info.location}

    def comment(self, *path: int) -> str:
        lines = self.places[path].leading_comments.rstrip().splitlines()
        return "\n".join(line.removeprefix(" ") for line in lines)

    def cell(self, *path: int) -> str:
        text = " ".join(self.comment(*path).split())
        return text.replace("|", "\\|").replace("*", "\\*")

    def sections(self) -> Iterator[str]:
        kinds: dict[int, tuple[Any, Any]] = {
            FileDescriptorProto.MESSAGE_TYPE_FIELD_NUMBER: (self.file.message_type, self.fields),
            FileDescriptorProto.ENUM_TYPE_FIELD_NUMBER: (self.file.enum_type, self.values),
            FileDescriptorProto.SERVICE_FIELD_NUMBER: (self.file.service, self.methods),
        }
        paths = [(kind, at) for kind, (items, _) in kinds.items() for at in range(len(items))]
        for kind, at in sorted(paths, key=lambda path: self.places[path].span[0]):
            items, table = kinds[kind]
            # Fields, values and methods are all field 2 of their descriptors.
            header, *rows = table(items[at], (kind, at, 2))
            lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
            text = [f"### {items[at].name}", self.comment(kind, at), "\n".join(lines) * bool(rows)]
            yield "\n\n".join(filter(None, text)) + "\n"

    def fields(self, message: Any, path: tuple[int, ...]) -> Iterator[list[str]]:
        yield ["Field", "Number", "Type", "Meaning"]
        for at, field in enumerate(message.field):
            meaning = self.cell(*path, at)
            if field.HasField("oneof_index") and not field.proto3_optional:
                meaning = f"One of `{message.oneof_decl[field.oneof_index].name}`. {meaning}"
            yield [f"`{field.name}`", str(field.number), _type(field), meaning.strip()]

    def values(self, enum: Any, path: tuple[int, ...]) -> Iterator[list[str]]:
        yield ["Value", "Number", "Meaning"]
        for at, value in enumerate(enum.value):
            yield [f"`{value.name}`", str(value.number), self.cell(*path, at)]

    def methods(self, service: Any, path: tuple[int, ...]) -> Iterator[list[str]]:
        yield ["Method", "Request", "Response", "Meaning"]
        for at, method in enumerate(service.method):
            request = "stream " * method.client_streaming + _link(method.input_type)
            response = "stream " * method.server_streaming + _link(method.output_type)
            yield [f"`{method.name}`", request, response, self.cell(*path, at)]
