"""A saved policy in other forms: ONNX and video."""
