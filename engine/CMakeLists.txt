# Needs only a compiler and CMake, so `cmake -S engine` works on any machine.
cmake_minimum_required(VERSION 3.25)
if(NOT PROJECT_NAME)
  project(shoal_engine LANGUAGES CXX)
endif()
include(../cmake/Settings.cmake)
find_package(Threads REQUIRED)

shoal_library(shoal_base SOURCES base/error.cc base/mapped_file.cc)
shoal_library(shoal_quant SOURCES quant/weight_type.cc PUBLIC shoal_base)
shoal_library(shoal_gguf SOURCES gguf/file.cc gguf/header.cc gguf/metadata.cc gguf/writer.cc
              PUBLIC shoal_quant)

# The plain types that the coordinator shares with workers.
shoal_library(shoal_model_types SOURCES model/batch.cc model/config.cc model/layout.cc model/share.cc
              PUBLIC shoal_gguf)
shoal_library(shoal_sampling SOURCES sampling/sampler.cc PUBLIC shoal_gguf)
target_compile_options(shoal_sampling PRIVATE -O3)

shoal_library(shoal_engine
  SOURCES backend/host_backend.cc backend/reference/reference_backend.cc model/forward.cc
          model/shard.cc model/weights.cc
  PUBLIC shoal_model_types shoal_sampling)
