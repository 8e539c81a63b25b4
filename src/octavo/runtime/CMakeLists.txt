octavo_module(runtime USES device reference)
