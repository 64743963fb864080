"""The user's ONNX file itself, in onnxruntime. Importing this module imports both."""

import copy
import math
from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, cast

import numpy as np
import onnx
import onnx.inliner

from maptools.core.errors import ModelError
from maptools.core.tensors import Array, static_shape
from maptools.onnx_io.model_file import ModelFile, naming
from maptools.onnx_io.model_source import ModelSource, model_label
from maptools.onnx_io.qonnx import spelled_out
from maptools.onnx_io.runtime import explain, open_session
from maptools.sim.accuracy.excerpts import declared, excerpt, makers_of, plan_for
from maptools.sim.accuracy.float_error import TYPICAL_ERRORS, precise_sigmoid
from maptools.sim.accuracy.repeats import merge_repeated_quantizers
from maptools.sim.accuracy.shelf import Shelf
from maptools.sim.accuracy.unrounding import Kind, has_quantizers, leave_out_rounding
from maptools.v1.deployment_pb2 import Deployment
from maptools.v1.graph_pb2 import OriginGraph
from maptools.v1.tensor_pb2 import TensorInfo

_REMEDY = "give the model that the artifact was compiled from"
_DISTURBED_RUNS = 8
# One run of onnxruntime gives out about this many values, or else one tensor.
_VALUES_A_RUN = 2**24


class Reference:
    """`producers` has the name and type of each tensor's operator, in the model's order."""

    def __init__(self, path: ModelSource, deployment: Deployment) -> None:
        self.label = model_label(path)
        with naming(path):
            file = ModelFile(path, allow_missing=True)
            if file.missing_files:
                raise ModelError(
                    f"its data file {file.missing_files[0]!r} is missing, so there is nothing to "
                    "compare with; give the model with its external data"
                )
            self.sha256 = file.digest()
            self._written, self._folder = file.model, file.folder
            self._model = spelled_out(file.model)
            _check_interface(self._model.graph, deployment)
        self._outputs = [info.name for info in deployment.outputs]
        self.producers = {
            name: (node.name if isinstance(node.name, str) and node.name else name, node.op_type)
            for node in self._written.graph.node
            for name in node.output
            if name and isinstance(name, str)
        }
        # Whether `refined` has left out some rounding, or taken a quantizer apart.
        self.is_quantized = False
        self._sessions: dict[Hashable, Any] = {}
        # The values of each tensor. Without them, the model runs at once and stays in memory.
        self._sizes: dict[str, int] = {}

    def refined(self, origin: OriginGraph) -> "Reference":
        """Return the model with a precise Sigmoid, and without the rounding that `origin` lacks."""
        result = copy.copy(self)
        rounded = {name for op in origin.operators if op.op_type != "Clip" for name in op.outputs}
        model = copy.deepcopy(self._written)
        merge_repeated_quantizers(model.graph, origin)
        result._model, result._sessions = spelled_out(model, rounded), {}
        shapes = {info.name: static_shape(info) for info in origin.tensors}
        result._sizes = {name: math.prod(shape) for name, shape in shapes.items() if shape}
        result.producers = self._with_inner_tensors(result._model.graph, origin)
        result.is_quantized = len(result.producers) > len(self.producers)
        if result._model.functions:
            with suppress(Exception):  # Then their bodies stay as they are.
                result._model = onnx.inliner.inline_local_functions(result._model)
        if has_quantizers(result._model):
            labels = leave_out_rounding(result._model, result._kinds(), origin)
            result.is_quantized |= bool(labels)
            result.producers = {
                label: result.producers.get(name, ("", ""))
                for name in dict.fromkeys([*result.producers, *labels])
                for label in labels.get(name, []) + [name] * (name in result.producers)
            }
        nodes = []
        for node in result._model.graph.node:
            if (node.domain, node.op_type) == ("", "Sigmoid") and node.input and node.output:
                parts = precise_sigmoid(node.input[0], node.output[0])
                nodes += [onnx.helper.make_node(kind, reads, [name]) for kind, reads, name in parts]
            else:
                nodes.append(node)
        _set_nodes(result._model.graph, nodes)
        return result

    def _with_inner_tensors(
        self, spelled: onnx.GraphProto, origin: OriginGraph
    ) -> dict[str, tuple[str, str]]:
        """Return `producers`, and before each quantizer's result those of its parts in `origin`."""
        computed = {info.name for info in origin.tensors}
        producers = {}
        inner: list[str] = []
        for name in (name for node in spelled.node for name in node.output):
            if name in self.producers:
                producers.update(dict.fromkeys([*inner, name], self.producers[name]))
                inner = []
            elif name in computed:
                inner.append(name)
        return producers

    def run(self, frame: Mapping[str, Array], tensors: Iterable[str] = ()) -> Shelf[str]:
        """Return the model's outputs, and those of `tensors` that it has."""
        names = list(dict.fromkeys([*self._outputs, *filter(self.producers.get, tensors)]))
        return self._run(names, frame)

    def run_in_parts(
        self, frame: Mapping[str, Array], given: Mapping[str, Array], results: Shelf[str]
    ) -> None:
        """Put into `results` what the model makes of each tensor in `given`, from those before."""
        self._run(list(given), _joined(frame, given), results)

    def float_errors(
        self, frame: Mapping[str, Array], names: list[str], given: Mapping[str, Array] | None = None
    ) -> Shelf[str]:
        """Return how far each value of `names` moves when operators err as floats typically do.

        With `given`, the model runs in parts.
        """
        disturbed, sizes = self._disturbed(frame)
        generator, errors, moves = np.random.default_rng(0), Shelf[str](), Shelf[str]()

        def run(strength: int) -> Shelf[str]:
            for name in sizes:
                errors[name] = _with_random_signs(sizes[name], strength, generator)
            return disturbed._run(names, _joined(frame, errors, given or {}))

        def note(name: str, before: Array, after: Array) -> None:
            if isinstance(before, np.ndarray) and before.dtype.kind == "f":
                after = after if after.shape == before.shape else before
                wide = np.promote_types(before.dtype, np.float32)
                move = _size(np.subtract(after, before, dtype=wide))
                moves[name] = np.maximum(move, moves.get(name, 0), out=move)

        calm = run(0)
        for _ in range(_DISTURBED_RUNS):
            moved = run(1)
            for name in names:
                note(name, calm[name], moved[name])
        return moves

    def _disturbed(self, frame: Mapping[str, Array]) -> tuple["Reference", Shelf[str]]:
        """Return a model with inputs that add to operators' results, and a size for each."""
        inexact = [node for node in self._model.graph.node if node.op_type in TYPICAL_ERRORS]
        names = list(dict.fromkeys(n for node in inexact for n in (node.input[0], node.output[0])))
        values = self._run(names, frame)
        result, sizes, nodes = self._copy(), Shelf[str](), []
        graph = result._model.graph
        for node in graph.node:
            nodes.append(node)
            if node.op_type in TYPICAL_ERRORS and (y := values[node.output[0]]).dtype.kind == "f":
                name, typical = node.output[0], TYPICAL_ERRORS[node.op_type]
                error, node.output[0] = f"{name}~error", f"{name}~calm"
                sizes[error] = _size(typical(values[node.input[0]], y)).astype(y.dtype)
                graph.input.append(declared(error, y))
                nodes.append(onnx.helper.make_node("Add", [node.output[0], error], [name]))
        _set_nodes(graph, nodes)
        return result, sizes

    def _copy(self) -> "Reference":
        result = copy.copy(self)
        result._model, result._sessions = copy.deepcopy(self._model), {}
        return result

    def _kinds(self) -> dict[str, Kind]:
        """Return the type and rank of each tensor. Only onnxruntime knows its own operators'."""
        graph = self._model.graph
        made = (name for node in graph.node for name in node.output if name)
        names = list(dict.fromkeys([*(value.name for value in graph.input), *made]))
        with self._running():
            plan = plan_for(graph, makers_of(graph), names, lambda name: None)
            outputs = self._open(excerpt(self._model, names, plan), threads=1).get_outputs()
        types = {
            f"tensor({name.lower()})": kind for name, kind in onnx.TensorProto.DataType.items()
        }
        return {
            **{value.name: Kind(types.get(value.type, 0), len(value.shape)) for value in outputs},
            **{value.name: Kind(value.data_type, len(value.dims)) for value in graph.initializer},
        }

    def _run(
        self, names: list[str], feeds: Mapping[str, Array], results: Shelf[str] | None = None
    ) -> Shelf[str]:
        """Readers of a tensor in `feeds` get that, also if the model computes it."""
        shelf = Shelf[str](spills=bool(self._sizes)) if results is None else results
        graph = self._model.graph
        makers, floats = makers_of(graph), set[str]()

        def given(name: str) -> Array | None:
            # Other results may come back in a type that is not their own, and are made again.
            return feeds[name] if name in feeds else shelf[name] if name in floats else None

        def run(group: list[str]) -> None:
            plan = plan_for(graph, makers, group, given)
            key = tuple(group), tuple((name, np.shape(fed)) for name, fed in plan.fed.items())
            with self._running():
                session = self._sessions.get(key) or self._open(excerpt(self._model, group, plan))
                outputs = session.run(None, plan.fed)
            # Each has threads and weights, so the many sessions of a large frame are not kept.
            if len(group) == len(names):
                self._sessions[key] = session
            for name, values in zip(group, outputs, strict=True):
                shelf[name] = values
                if name in makers and isinstance(values, np.ndarray) and values.dtype.kind == "f":
                    floats.add(name)

        for group in self._groups(sorted(names, key=lambda name: makers.get(name, -1))):
            run(group)
        return shelf

    def _groups(self, names: list[str]) -> Iterator[list[str]]:
        largest, total = max(self._sizes.values(), default=0), 0
        group: list[str] = []
        for name in names:
            total += (size := self._sizes.get(name, largest))
            if group and total > _VALUES_A_RUN:
                yield group
                group, total = [], size
            group.append(name)
        if group:
            yield group

    def _open(self, model: onnx.ModelProto, threads: int | None = None) -> Any:
        if self._folder:
            onnx.load_external_data_for_model(model, str(self._folder))
        return open_session(model, threads, hide_sizes=True)

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise ModelError(
                f"{self.label}: onnxruntime cannot run it, so there is nothing to compare with: "
                f"{explain(error)}"
            ) from error


def _joined(*tables: Mapping[str, Array]) -> Mapping[str, Array]:
    return ChainMap(*cast(list[dict[str, Array]], tables))


def _with_random_signs(sizes: Array, strength: int, generator: np.random.Generator) -> Array:
    signs = generator.integers(2, size=sizes.shape, dtype=np.int8) * 2 - 1
    return np.asarray(sizes * (signs * strength), sizes.dtype)


def _set_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    copies = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copies.node)


def _size(values: Array) -> Array:
    """Overwrite the values with their magnitudes, or with 0 where they are not finite."""
    sizes = np.asarray(values)
    np.abs(sizes, out=sizes)
    sizes[~np.isfinite(sizes)] = 0
    return sizes


def _check_interface(graph: onnx.GraphProto, deployment: Deployment) -> None:
    constants = {tensor.name for tensor in graph.initializer}
    constants.update(sparse.values.name for sparse in graph.sparse_initializer)
    inputs = {value.name: value for value in graph.input if value.name not in constants}
    for kind, names, infos in (
        ("inputs", list(inputs), deployment.inputs),
        ("outputs", [value.name for value in graph.output], deployment.outputs),
    ):
        expected = [info.name for info in infos]
        if set(names) != set(expected):
            raise ModelError(
                f"its {kind} are {names}, but the artifact's are {expected}; {_REMEDY}"
            )
    for info in deployment.inputs:
        _check_input(inputs[info.name].type.tensor_type, info)


def _check_input(declared: onnx.TypeProto.Tensor, info: TensorInfo) -> None:
    if declared.elem_type != info.data_type:
        raise ModelError(f"its input {info.name!r} has another type than the artifact's; {_REMEDY}")
    sizes = [dim.dim_value if dim.dim_value > 0 else None for dim in declared.shape.dim]
    expected = list(info.shape.sizes)
    fits = len(sizes) == len(expected) and all(
        size in (None, want) for size, want in zip(sizes, expected, strict=True)
    )
    if declared.HasField("shape") and not fits:
        shown = ", ".join(str(size or "?") for size in sizes)
        raise ModelError(
            f"its input {info.name!r} has shape [{shown}], but the artifact's has {expected}; "
            f"{_REMEDY}"
        )
