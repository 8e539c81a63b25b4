octavo_module(runtime USES reference)
