octavo_module(tflite USES formats)
