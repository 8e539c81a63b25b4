octavo_module(data USES numpy cpu_kernels)
