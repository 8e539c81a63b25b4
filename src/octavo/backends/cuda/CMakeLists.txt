octavo_module(cuda_backend USES cpu_backend)
