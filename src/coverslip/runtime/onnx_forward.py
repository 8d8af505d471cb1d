"""float32 on a CPU, through ONNX Runtime and a graph that is exported once."""

import logging
import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from coverslip.errors import CoverslipError
from coverslip.store.atomic import write_file

log = logging.getLogger("coverslip")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "coverslip"


def _export(module: nn.Module, input_px: int) -> bytes:
    log.info("Preparing the encoder for this processor. This happens once.")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            (torch.zeros(2, 3, input_px, input_px),),
            input_names=["images"],
            dynamic_shapes=({0: torch.export.Dim("tiles")},),
            verbose=False,
        )
    assert program is not None
    return program.model_proto.SerializeToString()


class OnnxForward:
    precision = "float32"

    def __init__(self, build: Callable[[], nn.Module], key: str, input_px: int) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # each calling thread is its own stream
        options.log_severity_level = 4

        def load(graph: Path | bytes) -> onnxruntime.InferenceSession:
            return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

        path = cache_folder() / f"{key}.onnx"
        try:
            self._session = load(path)
        except Exception:  # missing, damaged or too new: its errors share no narrower base
            graph = _export(build(), input_px)
            self._session = load(graph)
            with suppress(CoverslipError):  # a read-only home costs only time
                write_file(path, graph)

    def __call__(self, images: Tensor) -> np.ndarray:
        return self._session.run(None, {"images": images.contiguous().numpy()})[0]
