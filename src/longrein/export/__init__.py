"""A saved policy in other forms: ONNX, TorchScript and video."""
