"""Seeded damage to ONNX models, in their bytes and in their fields."""

import onnx
from google.protobuf.descriptor import FieldDescriptor

NUMBERS = (0, 1, -1, 2, 3, 4, 7, -5, 100, 1000, 30_000, 2**16, 2**31 - 1, -(2**31), 2**62, -(2**63))
FLOATS = (0.0, -1.0, 0.3, 1e4, 1e30, float("nan"), float("inf"))
WORDS = ("", "\0", "../x", "é", "com.microsoft", "ai.onnx", "ai.onnx.ml", "SAME_UPPER", "linear")
OP_TYPES = sorted({schema.name for schema in onnx.defs.get_all_schemas()})


def mutate(data, rng):
    """Return damaged model bytes. `rng` is a random.Random."""
    if rng.random() < 0.2:
        return _mutate_bytes(bytearray(data), rng)
    model = onnx.ModelProto.FromString(data)
    for _ in range(rng.choice((1, 1, 2, 3))):
        _mutate_field(model, rng)
    return model.SerializeToString()


def _mutate_bytes(data, rng):
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data))
        data[at] = rng.choice((rng.randrange(256), data[at] ^ 1 << rng.randrange(8)))
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


def _places(message):
    for field, value in message.ListFields():
        yield message, field
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            for child in value if field.is_repeated else [value]:
                yield from _places(child)


def _mutate_field(model, rng):
    places = list(_places(model))
    if not places:
        return
    message, field = rng.choice(places)
    value, is_message = getattr(message, field.name), field.type == FieldDescriptor.TYPE_MESSAGE
    if rng.random() < 0.08 or (is_message and not field.is_repeated):
        message.ClearField(field.name)
    elif not field.is_repeated:
        setattr(message, field.name, _other(value, field, places, rng))
    elif is_message or rng.random() < 0.25:
        at = rng.randrange(len(value))
        if rng.random() < 0.5:
            value.append(value[at])
        else:
            del value[at]
    else:
        at = rng.randrange(len(value))
        value[at] = _other(value[at], field, places, rng)


def _other(value, field, places, rng):
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    if field.name == "op_type":
        return rng.choice(OP_TYPES)
    if field.name in ("version", "data_type", "elem_type"):
        return rng.randrange(30)
    if isinstance(value, float):
        return rng.choice(FLOATS)
    if isinstance(value, int):
        bits = 31 if field.type == FieldDescriptor.TYPE_INT32 else 63
        return rng.choice([n for n in NUMBERS if -(2**bits) <= n < 2**bits])
    if field.name == "raw_data" and len(value) >= 8:
        at = rng.randrange(len(value) // 8) * 8
        return value[:at] + rng.choice(NUMBERS).to_bytes(8, "little", signed=True) + value[at + 8 :]
    names = [m.name for m, f in places if f.name == "name"]
    names += [name for m, f in places if f.name == "op_type" for name in m.output]
    word = rng.choice(names if names and rng.random() < 0.7 else WORDS)
    return word.encode() if isinstance(value, bytes) else word
