octavo_require(Snappy "libsnappy-dev" CONFIG)
octavo_module(tensorflow USES formats PRIVATE Snappy::snappy)
