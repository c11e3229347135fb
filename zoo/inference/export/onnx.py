"""A model as one ONNX file."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import zoo
from zoo.errors import ZooError, import_extra
from zoo.files import replacing
from zoo.inference.export.contract import PRODUCER, description, has_attention, trial_tiles, verify
from zoo.models.network import Network
from zoo.models.stored import Arrays, StoredModel

INPUT = "tiles"
OPSET = 18
# Protobuf's limit, less room for the graph.
MAX_BYTES = 2**31 - 2**26


class Attention(nn.Module):
    """One member's gated attention: features to a logit per task."""

    def __init__(self, weights: Arrays) -> None:
        super().__init__()
        for layer in ("content", "gate", "attend"):
            linear = nn.utils.skip_init(nn.Linear, *weights[f"{layer}.weight"].shape[::-1])
            linear.load_state_dict({name: torch.tensor(weights[f"{layer}.{name}"]) for name in ("weight", "bias")})
            self.add_module(layer, linear)

    def forward(self, features: Tensor) -> Tensor:
        content, gate, attend = self.children()
        return attend(content(features).tanh() * gate(features).sigmoid())


class Graph(nn.Module):
    """The network, and each task's attention logit where the model pools by attention."""

    def __init__(self, model: StoredModel) -> None:
        super().__init__()
        self.network = Network(model)
        members = range(model.config.members if has_attention(model) else 0)
        self.attention = nn.ModuleList(Attention(model.part(f"heads.{member}")) for member in members)
        self.names = [task.name for task in model.config.tasks]
        self.names += [f"attention.{name}" for name in self.names if members]
        self.eval()

    def forward(self, tiles: Tensor) -> tuple[Tensor, ...]:
        features = [encoder(tiles) for encoder in self.network.encoders]
        logits = [member(features[i % len(features)]) for i, member in enumerate(self.attention)]
        return *self.network.from_features(features), *(torch.stack(logits).mean(0).split(1, dim=1) if logits else ())


def write_onnx(model: StoredModel, path: Path) -> float:
    """Write the file, and return its largest difference from the fp32 path on a few trial tiles."""
    onnx, runtime, _ = (import_extra(name, "export") for name in ("onnx", "onnxruntime", "onnxscript"))
    if path.exists() and not _is_ours(onnx, path):
        raise ZooError(f"{path} exists, and zoo export did not make it. Name another file.")
    graph, tiles = Graph(model), trial_tiles(model.config.tile.input_px)
    if sum(tensor.nbytes for tensor in graph.state_dict().values()) > MAX_BYTES:
        raise ZooError("This model is past the 2 GB that one ONNX file can hold. Use zoo.load, or --wsinfer.")
    proto = _converted(graph, torch.from_numpy(tiles[:2]))
    proto.producer_name, proto.producer_version = PRODUCER, zoo.__version__
    stated = description(model) | {
        "input": "RGB uint8, shaped (batch, input_px, input_px, 3). Normalisation is inside.",
        "outputs": "One per task, by its name: calibrated probabilities in the order of its classes, or one value.",
    }
    onnx.helper.set_model_props(proto, {key: json.dumps(value, ensure_ascii=False) for key, value in stated.items()})
    with replacing(path) as draft:
        draft.write_bytes(proto.SerializeToString())
        session = runtime.InferenceSession(draft, providers=["CPUExecutionProvider"])
        outputs = dict(zip(graph.names, session.run(graph.names, {INPUT: tiles}), strict=True))
        return verify(model, tiles, outputs, tta=False)


def _is_ours(onnx: Any, path: Path) -> bool:
    from google.protobuf.message import DecodeError

    try:
        return path.is_file() and onnx.load(path, "protobuf", load_external_data=False).producer_name == PRODUCER
    except DecodeError:
        return False


def _converted(graph: Graph, example: Tensor) -> Any:
    from onnxscript import ir

    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            shapes = ({0: torch.export.Dim("batch")},)
            program = torch.onnx.export(graph, (example,), dynamic_shapes=shapes, opset_version=OPSET, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise ZooError(f"torch cannot write this architecture as ONNX ({cause}). Use zoo.load for it.") from error
    finally:
        log.setLevel(level)
    assert program is not None
    exported = program.model.graph
    # Every node carries a stack trace, with this machine's paths.
    ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    for value, name in zip([*exported.inputs, *exported.outputs], [INPUT, *graph.names], strict=True):
        value.name = name
    ir.passes.common.NameFixPass()(program.model)  # A task may be named like a node.
    return program.model_proto
