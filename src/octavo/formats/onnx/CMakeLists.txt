octavo_module(onnx USES formats)
target_include_directories(octavo_onnx SYSTEM PRIVATE ${OCTAVO_PROTOZERO_INCLUDE})
