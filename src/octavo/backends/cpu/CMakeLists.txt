octavo_module(cpu_backend USES passes runtime cpu_kernels)
