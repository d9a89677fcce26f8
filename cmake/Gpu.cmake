# The GPU toolkit, if one is asked for. See docs/gpu.md.
set(SHOAL_GPU OFF CACHE STRING "The GPU toolkit to build with: OFF, CUDA or HIP")
set_property(CACHE SHOAL_GPU PROPERTY STRINGS OFF CUDA HIP)
set(SHOAL_GPU_FLAGS "" CACHE STRING "More options for compiling the kernels, as a list")

# Multiply-adds are fused only where the kernels spell them out.
if(SHOAL_GPU STREQUAL "CUDA")
  set(CMAKE_CUDA_ARCHITECTURES "86;90;120" CACHE STRING "The NVIDIA architectures to build for")
  enable_language(CUDA)
  # CMake 3.25 does not know how to ask nvcc for C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  set(SHOAL_GPU_OPTIONS --expt-relaxed-constexpr -fmad=false)
elseif(SHOAL_GPU STREQUAL "HIP")
  set(CMAKE_HIP_ARCHITECTURES "gfx1100;gfx1151;gfx1201" CACHE STRING
      "The AMD architectures to build for")
  enable_language(HIP)
  set(SHOAL_GPU_OPTIONS -std=c++20 -ffp-contract=off)
elseif(SHOAL_GPU)
  message(FATAL_ERROR "SHOAL_GPU is ${SHOAL_GPU}, but must be OFF, CUDA or HIP")
endif()
