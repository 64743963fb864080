"""Cutting an artifact down to what a runtime reads."""

from collections.abc import Iterator

from google.protobuf.message import Message

from maptools.core.artifact import Artifact, as_artifact
from maptools.core.stage_table import require_stage
from maptools.support.files import StrPath
from maptools.v1.options_pb2 import Stage
from maptools.verify import check

_FOR_A_RUNTIME = "format_version", "required_features", "host_graph", "deployment"


def strip(artifact: Artifact | StrPath, *, keep_chip: bool = False) -> Artifact:
    """Return a sound artifact with only its deployment, its host graph and their params.

    With `keep_chip` it also has the chip, whose errors an analog simulation needs.
    """
    opened = as_artifact(artifact)
    require_stage(opened.mapping, Stage.STAGE_DEPLOY, "to strip it")
    check(opened, source=artifact)
    mapping = opened.copy().mapping
    for field, _ in mapping.ListFields():
        if field.name not in _FOR_A_RUNTIME and not (keep_chip and field.name == "chip"):
            mapping.ClearField(field.name)  # type: ignore[arg-type]
    named = {*_texts(mapping.host_graph), *_texts(mapping.deployment)}
    stripped = Artifact(mapping, opened.params.keeping(named))
    check(stripped)
    return stripped


def _texts(message: Message) -> Iterator[str]:
    """Yield every string in it. Params are named in many fields, also deep inside subgraphs."""
    for field, value in message.ListFields():
        for item in value if field.is_repeated else [value]:
            if isinstance(item, Message):
                yield from _texts(item)
            elif isinstance(item, str):
                yield item
            else:
                break
