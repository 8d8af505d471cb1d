"""float32 on a CPU, through ONNX Runtime and a graph that is exported once."""

import logging
import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from coverslip.errors import CoverslipError
from coverslip.runtime.device import to_device
from coverslip.runtime.network import Network, agree, probe_tiles
from coverslip.store.atomic import write_file
from coverslip.store.cache import cache_folder

log = logging.getLogger("coverslip")


class NotExportable(Exception):
    pass


def _export(module: nn.Module, images: Tensor) -> bytes:
    log.info("Preparing the encoder for this processor. This happens once.")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            (images,),
            input_names=["images"],
            dynamic_shapes=({0: torch.export.Dim("tiles")},),
            verbose=False,
        )
    assert program is not None
    return program.model_proto.SerializeToString()


def _session(graph: Path | bytes) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # each calling thread is its own stream
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class OnnxForward:
    precision = "float32"

    def __init__(self, network: Network) -> None:
        self._prepare, path = network.prepare, cache_folder() / f"{network.key}.onnx"
        with suppress(Exception):  # missing, damaged or too new: its errors share no narrower base
            self._session = _session(path)
            return
        module, tiles = network.build(), to_device(probe_tiles(), torch.device("cpu"))
        images = network.prepare(tiles).contiguous()
        try:
            self._session = _session(graph := _export(module, images[:2]))
            faithful = agree(self(tiles), module(images), 0.99999)
        except Exception as error:  # a network of the user's may use what ONNX lacks
            raise NotExportable from error
        if not faithful:
            raise NotExportable
        with suppress(CoverslipError):  # a read-only home costs only time
            write_file(path, graph)

    def __call__(self, tiles: Tensor) -> np.ndarray:
        return self._session.run(None, {"images": self._prepare(tiles).contiguous().numpy()})[0]
