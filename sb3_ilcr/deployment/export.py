"""Writing a policy to a file that acts without this package: ONNX, or PyTorch's own exported program."""

import io
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_ilcr.checkpoints.normalization import Normalization, trained_normalization
from sb3_ilcr.common.files import atomic_write
from sb3_ilcr.common.observations import parts, whole
from sb3_ilcr.deployment.graph import GreedyPolicy, RawInput
from sb3_ilcr.loading import load_model
from sb3_ilcr.policies import ILCRPolicy
from sb3_ilcr.policies.inputs import VectorInput
from sb3_ilcr.recording.outputs import check_output

_N_CHECKS = 64
#: A continuous action may be off by this share of its range
_TOLERANCE = 1e-3
_OPSET = 18

Act = Callable[[list[np.ndarray]], np.ndarray]


def export(
    model: BaseAlgorithm | str | os.PathLike,
    path: str | os.PathLike,
    overwrite: bool = False,
    normalization: Normalization | bool = True,
) -> str:
    """
    Write one float32 file that maps a batch of raw observations to greedy actions, with the input processing and any
    ``VecNormalize`` inside. The file is run, and compared with ``predict``, before anything is written.

    :param model: A model of this package or of SB3, or its zip
    :param path: A name that ends in ``.onnx``, or in ``.pt2`` for ``torch.export``
    :param overwrite: Whether an existing file may be replaced
    :param normalization: True for the statistics that the model was trained under, False for none, or others
    :return: How to feed the file, which is also stored in it
    """
    path = check_output(path, overwrite)
    if path.suffix not in (".onnx", ".pt2"):
        raise ValueError(
            f"Cannot tell which format {path.name} is. End its name in .onnx, or in .pt2 for torch.export."
        )
    if path.suffix == ".onnx" and not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise ImportError("Exporting to ONNX needs `pip install onnx onnxruntime onnxscript`.")
    with th.random.fork_rng(devices=[]):
        copy = _in_float32(model)
    trained = model if isinstance(model, BaseAlgorithm) else copy
    statistics = trained_normalization(trained) if normalization is True else normalization or None
    graph = GreedyPolicy(copy, statistics)
    names = [key or "obs" for key in graph.spaces]
    usage = _usage(copy, graph, names)
    samples = _samples(copy, graph)
    with _quiet():
        program = _trace(graph, samples)
        content, act = _as_onnx(program, names, usage) if path.suffix == ".onnx" else _as_program(program, usage)
        _check(act, samples, copy, graph, statistics)
    with atomic_write(path) as file:
        file.write(content)
    return usage


def _in_float32(model: BaseAlgorithm | str | os.PathLike) -> BaseAlgorithm:
    """A copy on the CPU, so that the user's model is left as it is."""
    source: Any = model
    if isinstance(model, BaseAlgorithm):
        model.save(source := io.BytesIO())
    copy = load_model(source)
    if hasattr(copy.policy, "lstm_actor") or type(copy).__name__ == "MaskablePPO":
        raise ValueError(f"{type(copy).__name__} needs more than an observation to act, so it cannot be exported.")
    for module in copy.policy.modules():
        if isinstance(module, ILCRPolicy):
            module.use_bfloat16 = False
    return copy


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters report on their own workings, which a user cannot act on."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def _trace(graph: GreedyPolicy, samples: list[np.ndarray]) -> th.export.ExportedProgram:
    batch = th.export.Dim("batch")
    example = tuple(th.as_tensor(each[:2].copy()) for each in samples)
    th.distributions.Distribution.set_default_validate_args(False)  # Stock policies' checks cannot be traced
    try:
        shapes = (tuple({0: batch} for _ in example),)
        program = th.export.export(graph, example, dynamic_shapes=shapes, strict=False)
    except RuntimeError as error:
        raise ValueError(f"torch.export cannot trace this policy: {str(error).splitlines()[0]}") from error
    finally:
        th.distributions.Distribution.set_default_validate_args(__debug__)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It names the user's folders
    return program


def _as_onnx(program: th.export.ExportedProgram, names: list[str], usage: str) -> tuple[bytes, Act]:
    import onnxruntime

    if "action" in names:
        raise ValueError('An entry of the observations is called "action", as the output is. Export to .pt2 instead.')
    converted = th.onnx.export(
        program, (), input_names=names, output_names=["action"], opset_version=_OPSET, dynamo=True, verbose=False
    )
    assert converted is not None
    proto = converted.model_proto
    proto.doc_string = usage
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    del proto.graph.value_info[:]
    for part in (proto.graph, *proto.graph.node):
        del part.metadata_props[:]
    content = proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda batches: session.run(["action"], dict(zip(names, batches, strict=True)))[0]


def _as_program(program: th.export.ExportedProgram, usage: str) -> tuple[bytes, Act]:
    th.export.save(program, file := io.BytesIO(), extra_files={"usage.txt": usage})
    module = th.export.load(io.BytesIO(file.getvalue())).module()
    return file.getvalue(), lambda batches: module(*map(th.as_tensor, batches)).numpy()


def _samples(model: BaseAlgorithm, graph: GreedyPolicy) -> list[np.ndarray]:
    """Random raw observations, spread like the demonstrations as far as the model remembers them."""
    generator = np.random.default_rng(0)
    network = getattr(model, "cloner", model.policy)
    fitted = network.inputs if isinstance(network, ILCRPolicy) else [None] * len(graph.inputs)
    samples = []
    for space, layer, statistics in zip(graph.spaces.values(), graph.inputs, fitted, strict=True):
        shape = (_N_CHECKS, *layer.shape)
        if isinstance(space, spaces.Box) and space.dtype.kind == "f":
            values = generator.standard_normal(shape)
            if isinstance(statistics, VectorInput):
                values = values * statistics.std.numpy() + statistics.mean.numpy()
            if layer.clip is not None:
                values = values * layer.std.numpy() + layer.mean.numpy()
        else:
            space.seed(0)
            values = np.array([space.sample() for _ in range(_N_CHECKS)])
            values = values.transpose(0, 2, 3, 1) if layer.transposed else values
            if isinstance(space, spaces.Box):  # From almost blank to full of noise
                density = np.geomspace(0.003, 1, _N_CHECKS).reshape(-1, *[1] * len(layer.shape))
                values = np.where(generator.random(shape) < density, values, 0)
        samples.append(np.ascontiguousarray(values, layer.dtype))
    return samples


def _check(
    act: Act, samples: list[np.ndarray], model: BaseAlgorithm, graph: GreedyPolicy, normalization: Normalization | None
) -> None:
    obs = dict(zip(graph.spaces, samples, strict=True))
    for key, moments in normalization.moments.items() if normalization else ():
        assert normalization is not None
        n_stack = obs[key][0].size // moments.mean.size
        mean, variance = np.tile(moments.mean, n_stack), np.tile(moments.var, n_stack)
        values = (obs[key] - mean) / np.sqrt(variance + normalization.epsilon)
        obs[key] = values.clip(-normalization.clip_obs, normalization.clip_obs).astype(np.float32)
    wanted = model.predict(whole(obs), deterministic=True)[0]
    found = np.concatenate([act([each[rows] for each in samples]) for rows in (slice(1), slice(1, None))])
    tolerance = 0.0
    if isinstance(space := model.action_space, spaces.Box):
        tolerance = _TOLERANCE * np.minimum(space.high - space.low, np.abs(wanted).max(0) + 1) + 1e-6
    # Where two actions tie, rounding may choose either.
    if (n_wrong := np.sum(~(np.abs(found - wanted) <= tolerance).reshape(_N_CHECKS, -1).all(1))) > 1:
        raise ValueError(
            f"The exported policy differs from predict() on {n_wrong} of {_N_CHECKS} observations, so nothing was "
            "written. A features extractor of your own must not branch on its input's values."
        )


def _usage(model: BaseAlgorithm, graph: GreedyPolicy, names: list[str]) -> str:
    def shape(sizes: Any) -> str:
        return f"({', '.join(['batch', *map(str, sizes)])})"

    lines = [
        f'Input "{name}": {np.dtype(layer.dtype)} {shape(layer.shape)}'
        + (", raw: the file normalises it" if layer.clip is not None else "")
        for name, layer in zip(names, graph.inputs, strict=True)
    ]
    space = model.action_space
    lines.append(f'Output "action": {"float32" if isinstance(space, spaces.Box) else "int64"} {shape(space.shape)}')
    if columns := (getattr(model, "columns", None) or {}).get("obs"):
        lines.append(f"The observations' columns, in order: {columns}")
    return "\n".join([*lines, _stacking(model, list(graph.inputs))])


def _stacking(model: BaseAlgorithm, layers: list[RawInput]) -> str:
    n_stack = getattr(model, "n_stack", None)
    if n_stack is None:
        return "If the model was trained on stacked frames, stack them as its env did, with the oldest first."
    if n_stack == 1:
        return "Frames are not stacked."
    if getattr(model, "stacked_by_env", False):
        return f"Stack the last {n_stack} frames as the env's FrameStackObservation does, with the oldest first."
    entries = zip(parts(model.observation_space).values(), layers, strict=True)
    first = any(not layer.transposed and len(space.shape) == 3 and layer.dtype == np.uint8 for space, layer in entries)
    return (
        f"Join the last {n_stack} frames along their last axis{' (images along their first)' * first}, with the oldest "
        "first. At the start of an episode the earlier frames are zeros."
    )
