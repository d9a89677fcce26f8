shoal_test(model_accuracy_test SOURCES model_accuracy_test.cc weight_codec_test.cc
           LIBRARIES shoal_test_accuracy)

shoal_test(engine_test
  SOURCES cpu_backend_test.cc
          gguf_file_test.cc layout_test.cc operation_conformance_test.cc sampler_test.cc
          sampling_memory_test.cc shard_test.cc thread_pool_test.cc weight_conformance_test.cc
  LIBRARIES shoal_engine)

shoal_test(portion_test SOURCES portion_test.cc LIBRARIES shoal_engine shoal_planner)

add_test(NAME Kernels.ShareNoFunctionWithOtherFiles
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<TARGET_OBJECTS:shoal_cpu_kernels>"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/kernel_symbols.cmake)

add_subdirectory(gpu)
