"""Other bytes for the same message, by all the freedoms of protobuf's wire format."""

import struct

from google.protobuf.descriptor import FieldDescriptor as Field

UNKNOWN = 999


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def entry(number, wire, data):
    return varint(number << 3 | wire) + (varint(len(data)) if wire == 2 else b"") + data


def reencode(message, rng):
    return b"".join(_entries(message, rng))


def _entries(message, rng):
    queues = [_occurrences(field, value, rng) for field, value in message.ListFields()]
    if rng.random() < 0.3:
        inner = entry(1, 0, b"\1") + entry(2, 3, entry(2, 4, b""))
        group = entry(UNKNOWN, 3, inner + entry(UNKNOWN, 4, b""))
        plain = [(0, varint(-1)), (1, bytes(8)), (2, b"\xff\xff"), (5, bytes(4))]
        queues.append([group, *(entry(UNKNOWN, *pair) for pair in plain)])
    turns = [iter(queue) for queue in queues]
    order = [turn for turn, queue in zip(turns, queues, strict=True) for _ in queue]
    rng.shuffle(order)
    return [next(turn) for turn in order]


def _occurrences(field, value, rng):
    if field.is_repeated and field.message_type:
        return [entry(field.number, 2, reencode(item, rng)) for item in value]
    if field.is_repeated:
        items, found = [_scalar(field, item) for item in value], []
        while items:
            if items[0][0] == 2 or rng.random() < 0.5:
                found.append(entry(field.number, *items.pop(0)))
            else:
                count = rng.randrange(4)
                found.append(entry(field.number, 2, b"".join(data for _, data in items[:count])))
                del items[:count]
        return found
    if field.message_type:
        inner = _entries(value, rng)
        first, second = sorted(rng.randint(0, len(inner)) for _ in range(2))
        pieces = [inner[:first], inner[first:second], inner[second:]]
        own = [entry(field.number, 2, b"".join(piece)) for piece in pieces]
    else:
        own = [entry(field.number, *_scalar(field, item)) for item in (type(value)(1), value)]
    # Another member of a oneof wipes out what came before it.
    rivals = field.containing_oneof.fields if field.containing_oneof else []
    for rival in rivals:
        if rival is not field and rival.type == Field.TYPE_UINT32:
            return [*own, entry(rival.number, 0, b"\7"), *own]
    return own


def _scalar(field, value):
    """Return the wire type and the bytes."""
    if isinstance(value, str | bytes):
        return 2, value.encode() if isinstance(value, str) else value
    if field.type == Field.TYPE_FLOAT:
        return 5, struct.pack("<f", value)
    if field.type == Field.TYPE_DOUBLE:
        return 1, struct.pack("<d", value)
    is_zigzag = field.type in (Field.TYPE_SINT32, Field.TYPE_SINT64)
    return 0, varint(value << 1 ^ value >> 63 if is_zigzag else int(value))
