octavo_module(quantize USES cpu_backend data)
