octavo_module(backends USES cuda_backend)
