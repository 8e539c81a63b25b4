octavo_module(tensorflow USES formats)
