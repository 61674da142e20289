"""Serialises a ranker as ONNX, and verifies its scores with onnxruntime."""

import numpy as np
import onnx
import onnxruntime

from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import FLOAT32_MAX, Documents
from ltr_cli.export.onnx_graph import INPUT, OUTPUT, build_onnx_model
from ltr_cli.export.probes import generate_probe_rows
from ltr_cli.rankers.ranker import Ranker

TOLERANCE = 1e-4
"""Relative to a score's magnitude plus the median one. ONNX sums in float32, and ltr in float64."""


def export_onnx(ranker: Ranker) -> tuple[bytes, float]:
    """Returns the content of the file, and its largest score difference on the probe rows."""
    model = build_onnx_model(ranker)
    onnx.checker.check_model(model, full_check=True)
    content, rows = model.SerializeToString(), generate_probe_rows(ranker)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    expected = ranker.score(
        Documents(rows.clip(-FLOAT32_MAX, FLOAT32_MAX), np.arange(len(rows) + 1))
    )
    differences = np.abs(session.run([OUTPUT], {INPUT: rows})[0] - expected)
    if not (differences <= TOLERANCE * (np.abs(expected) + np.median(np.abs(expected)))).all():
        raise UserError(
            f"onnxruntime's scores differ from ours by up to {differences.max():.3g}, so nothing "
            "was written. Serve this ranker with `ltr predict`, and report the bug"
        )
    return content, float(differences.max())
