"""Importing this keeps OpenVINO, NNCF and ONNX Runtime from sending usage statistics."""

import os

os.environ.update(CI="true", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")
