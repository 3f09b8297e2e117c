"""Inference with ONNX Runtime, so that a new text query does not wait for torch to import."""

import os
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from mqcli.utils.concurrency import get_core_count

_LOG_SEVERITY_ERROR = 3


class OnnxModel:
    """The ONNX graph at `path`, run on the CPU with `threads` threads (default: one per core)."""

    def __init__(self, path: Path, *, threads: int | None = None) -> None:
        # ONNX Runtime sends telemetry by default. It reads this variable on import.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # in case the application imported it first
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or get_core_count()
        options.log_severity_level = _LOG_SEVERITY_ERROR
        # Idle threads would spin on the cores that the next computation needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.input_names = [node.name for node in self._session.get_inputs()]

    def __call__(self, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        """Return all outputs of the graph for `inputs`, which are in the order of `input_names`."""
        return self._session.run(None, dict(zip(self.input_names, inputs, strict=True)))
