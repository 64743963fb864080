"""Seeded damage to messages and to bytes, for tests that want nothing but clean refusals."""

import math
import random
from collections import defaultdict

from google.protobuf.descriptor import FieldDescriptor

_INTEGER_RANGES = {
    FieldDescriptor.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    FieldDescriptor.CPPTYPE_ENUM: (-(2**31), 2**31 - 1),
    FieldDescriptor.CPPTYPE_UINT32: (0, 2**32 - 1),
    FieldDescriptor.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    FieldDescriptor.CPPTYPE_UINT64: (0, 2**64 - 1),
}


def field_mutants(message, count, seed=0, parts=None, changes=1):
    """Yield `count` pairs of a description and a copy of `message` with `changes` fields changed.

    `parts` keeps the changes inside those fields, such as ["ctg", "deployment.routers"].
    Each field of the schema is as likely as any other, however often it occurs, if at all.
    A scalar gets a near, an extreme or a borrowed value; a list loses, repeats or swaps entries.
    """
    rng = random.Random(seed)
    sites, values = defaultdict(list), defaultdict(list)
    _survey(message, (), "", sites, values)
    kinds = [
        kind
        for kind in sites
        if parts is None or any(f"{kind}.".startswith(f"{part}.") for part in parts)
    ]
    made = 0
    while made < count:
        mutant, notes = type(message)(), []
        mutant.CopyFrom(message)
        for _ in range(changes):
            path, field = rng.choice(sites[rng.choice(kinds)])
            try:
                owner = _follow(mutant, path)
            except IndexError:  # an earlier change removed it
                continue
            where = "".join(f"{name}." if at is None else f"{name}[{at}]." for name, at in path)
            notes.append(f"{where}{field.name} {_change(owner, field, values, rng)}")
        if mutant != message:
            made += 1
            yield "; ".join(notes), mutant


def byte_mutants(data, count, seed=0):
    """Yield `count` pairs of a description and `data` with bytes flipped, cut, dropped or added."""
    rng = random.Random(seed)
    for _ in range(count):
        at, size = rng.randrange(len(data)), rng.choice([1, 2, 4, 16])
        head, tail = data[:at], data[at:]
        yield rng.choice(
            [
                (
                    f"bit flipped at {at}",
                    head + bytes([tail[0] ^ 1 << rng.randrange(8)]) + tail[1:],
                ),
                (f"byte raised at {at}", head + bytes([(tail[0] + 1) % 256]) + tail[1:]),
                (f"{size} random bytes at {at}", head + rng.randbytes(size) + tail[size:]),
                (f"{size} bytes dropped at {at}", head + tail[size:]),
                (f"{size} bytes repeated at {at}", head + tail[:size] + tail),
                (f"cut at {at}", head),
            ]
        )


def _survey(message, path, prefix, sites, values):
    """Note where each field occurs, and the values that each kind of scalar takes."""
    for field in message.DESCRIPTOR.fields:
        kind, value = prefix + field.name, getattr(message, field.name)
        sites[kind].append((path, field))
        if not field.message_type:
            values[_pool(field)].extend(value if field.is_repeated else [value])
        elif field.is_repeated:
            for at, entry in enumerate(value):
                _survey(entry, (*path, (field.name, at)), f"{kind}.", sites, values)
        elif message.HasField(field.name):
            _survey(value, (*path, (field.name, None)), f"{kind}.", sites, values)


def _pool(field):
    # Names refer to each other across fields, so all strings are one pool.
    return "strings" if field.type == FieldDescriptor.TYPE_STRING else field.full_name


def _follow(message, path):
    for name, at in path:
        message = getattr(message, name) if at is None else getattr(message, name)[at]
    return message


def _change(owner, field, values, rng):
    value = getattr(owner, field.name)
    if field.is_repeated:
        return _change_list(value, field, values, rng)
    is_present = field.has_presence and owner.HasField(field.name)
    if is_present and rng.random() < (0.6 if field.message_type else 0.15):
        owner.ClearField(field.name)
        return "cleared"
    if field.message_type:
        value.Clear()
        value.SetInParent()
        return "set to an empty message"
    new = _scalar(value, field, values, rng)
    setattr(owner, field.name, new)
    return f"{value!r:.40} -> {new!r:.40}"


def _change_list(entries, field, values, rng):
    actions = ["drop", "repeat", "swap", "clear", "add"] + (
        [] if field.message_type else ["set"] * 5
    )
    action = rng.choice(actions) if entries else "add"
    if action == "add":
        if field.message_type:
            entries.add()
            return "got an empty entry"
        blank = {field.TYPE_STRING: "", field.TYPE_BYTES: b""}.get(field.type, 0)
        entries.append(_scalar(blank, field, values, rng))
        return f"got {entries[-1]!r:.40}"
    at, other = rng.randrange(len(entries)), rng.randrange(len(entries))
    items = list(entries)
    if action == "set":
        entries[at] = _scalar(items[at], field, values, rng)
        return f"[{at}] {items[at]!r:.40} -> {entries[at]!r:.40}"
    if action == "drop":
        del items[at]
    elif action == "repeat":
        items.insert(at, items[at])
    elif action == "swap":
        items[at], items[other] = items[other], items[at]
    else:
        items = []
    del entries[:]
    entries.extend(items)
    return {"swap": f"swap [{at}] and [{other}]", "clear": "cleared"}.get(
        action, f"{action} [{at}]"
    )


def _scalar(old, field, values, rng):
    borrowed = rng.choice(values[_pool(field)] or [old])
    if field.cpp_type == FieldDescriptor.CPPTYPE_BOOL:
        return not old
    if field.type == FieldDescriptor.TYPE_STRING:
        return rng.choice([borrowed, borrowed, "", old + "x", old[:-1], "<b>ü\n'\"</b>"])
    if field.type == FieldDescriptor.TYPE_BYTES:
        return next(byte_mutants(old, 1, rng.random()))[1] if old else rng.randbytes(3)
    if field.enum_type and field.enum_type.file.package == "onnx":
        return rng.choice(field.enum_type.values).number  # its enums are closed to other numbers
    if field.cpp_type not in _INTEGER_RANGES:
        return rng.choice([borrowed, 0.0, -old, old * 2, old + 1, 1e38, math.inf, math.nan])
    least, most = _INTEGER_RANGES[field.cpp_type]
    near = [old + 1, old - 1, borrowed, 0, old * 2, rng.randrange(8)]
    far = [least, most, -1, 2**16, 2**20, 2**30]
    return min(max(rng.choice(near if rng.random() < 0.75 else far), least), most)
