"""Devices, kernels, ONNX Runtime and Ray."""
