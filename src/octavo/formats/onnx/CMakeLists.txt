octavo_module(onnx USES passes)
