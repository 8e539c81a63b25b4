octavo_module(reference USES ir)
