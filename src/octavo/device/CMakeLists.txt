octavo_module(device USES tensor PRIVATE ${CMAKE_DL_LIBS})
