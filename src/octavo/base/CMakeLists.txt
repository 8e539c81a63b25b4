octavo_module(base PRIVATE Threads::Threads)
