shoal_library(shoal_check SOURCES self_check.cc made_up_model.cc kernel_speeds.cc PUBLIC shoal_gpu)

add_executable(shoal-gpu-check main.cc)
target_link_libraries(shoal-gpu-check PRIVATE shoal_check)
set_target_properties(shoal-gpu-check PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
