# Needs only a compiler and CMake, so `cmake -S engine` works on any machine.
cmake_minimum_required(VERSION 3.25)
if(NOT PROJECT_NAME)
  project(shoal_engine LANGUAGES CXX)
endif()
include(../cmake/Settings.cmake)
find_package(Threads REQUIRED)

shoal_library(shoal_base
  SOURCES base/atomic_file.cc base/cgroups.cc base/disk_file.cc base/error.cc base/mapped_file.cc
          base/share_out.cc
  PRIVATE Threads::Threads)
set(encoders quant/encode/codebook_blocks.cc quant/encode/codebook_search.cc quant/encode/encode.cc
             quant/encode/grid_search.cc quant/encode/level_blocks.cc)
shoal_library(shoal_quant SOURCES ${encoders} quant/weight_type.cc PUBLIC shoal_base)
# With no fused multiply-adds, every processor writes the same file. With no traps to preserve,
# loops that choose can be vectorised.
set_source_files_properties(${encoders} PROPERTIES
  COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-trapping-math;-fno-math-errno")
shoal_library(shoal_gguf SOURCES gguf/file.cc gguf/header.cc gguf/metadata.cc gguf/writer.cc
              PUBLIC shoal_quant)

# The plain types that the coordinator shares with workers.
file(GLOB blocks_and_families CONFIGURE_DEPENDS model/blocks/*.cc model/families/*.cc)
shoal_library(shoal_model_types
  SOURCES model/config.cc model/file_tensors.cc model/footprint.cc model/head_file.cc model/keys.cc
          model/layout.cc model/portion.cc model/rope.cc model/share.cc model/streams.cc
          model/tensor_slice.cc ops/batch.cc ${blocks_and_families}
  PUBLIC shoal_gguf)
shoal_unite(shoal_model_types)
shoal_library(shoal_sampling
  SOURCES sampling/logit_bias.cc sampling/sampler.cc sampling/sampling_memory.cc sampling/scans.cc
  PUBLIC shoal_gguf)
target_compile_options(shoal_sampling PRIVATE -O3)

# One object for each instruction set. They are always optimised, and only fuse the multiply-adds
# that they spell out, so that every shape of a kernel rounds alike.
add_library(shoal_cpu_kernels OBJECT backend/cpu/kernels/portable.cc)
target_link_libraries(shoal_cpu_kernels PRIVATE shoal_base)
target_compile_options(shoal_cpu_kernels PRIVATE -O2 -ffp-contract=off -fno-math-errno)
if(SHOAL_SANITIZE MATCHES "thread|fuzzer")
  # These look at what all instruction sets share, and each would take minutes to instrument.
  set_source_files_properties(backend/cpu/processor.cc PROPERTIES
    COMPILE_DEFINITIONS SHOAL_PORTABLE_ONLY)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_sources(shoal_cpu_kernels PRIVATE backend/cpu/kernels/avx2.cc backend/cpu/kernels/avx512.cc)
  set_source_files_properties(backend/cpu/kernels/avx2.cc PROPERTIES
    COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  set_source_files_properties(backend/cpu/kernels/avx512.cc PROPERTIES
    COMPILE_OPTIONS "-mavx512bw;-mavx512dq;-mavx512vl;-mavx512vnni;-mfma;-mf16c")
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  target_sources(shoal_cpu_kernels PRIVATE backend/cpu/kernels/neon.cc)
  set_source_files_properties(backend/cpu/kernels/neon.cc PROPERTIES
    COMPILE_OPTIONS -march=armv8.2-a+dotprod)
endif()

file(GLOB block_runs CONFIGURE_DEPENDS runtime/blocks/*.cc)
shoal_library(shoal_engine
  SOURCES backend/cpu/attention.cc backend/cpu/cores.cc backend/cpu/cpu_backend.cc
          backend/cpu/delta_net.cc backend/cpu/encoder_attention.cc backend/cpu/indexer.cc
          backend/cpu/router.cc backend/cpu/sparse_attention.cc backend/cpu/streams.cc
          backend/cpu/processor.cc backend/cpu/products.cc backend/cpu/speed.cc
          backend/cpu/thread_pool.cc backend/cpu/tiles.cc backend/host_backend.cc backend/observer.cc
          backend/reference/attention.cc backend/reference/reference_backend.cc
          backend/reference/streams.cc runtime/all_reduce.cc runtime/block_state.cc ${block_runs}
          runtime/borrowed_experts.cc runtime/draft_model.cc runtime/forward.cc
          runtime/handover.cc runtime/head_sampler.cc runtime/lone_layer.cc runtime/lookahead.cc
          runtime/mtp_head.cc runtime/ngram_lookup.cc runtime/overlap.cc runtime/pooled_logits.cc
          runtime/shard.cc runtime/summaries.cc runtime/weights.cc
  PUBLIC shoal_model_types shoal_sampling
  PRIVATE shoal_cpu_kernels Threads::Threads)
# So that their loops are vectorised.
set_source_files_properties(backend/observer.cc runtime/all_reduce.cc PROPERTIES COMPILE_OPTIONS -O3)

add_subdirectory(backend/gpu)
add_subdirectory(check)
