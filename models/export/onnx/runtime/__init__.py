"""Runs a model that captune has exported, with onnxruntime, numpy and Pillow alone."""

import os

# onnxruntime reports its use to Microsoft, unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
