octavo_module(api USES onnx quantize)
