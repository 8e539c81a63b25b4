octavo_module(numpy USES tensor)
