octavo_module(passes USES reference)
