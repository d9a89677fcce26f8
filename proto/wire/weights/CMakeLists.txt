find_package(PkgConfig REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)

shoal_library(shoal_weight_transfer
  SOURCES byte_ranges.cc cache_dir.cc digest.cc part_files.cc
  PUBLIC shoal_model_types shoal_weights_protocol
  PRIVATE PkgConfig::xxhash spdlog::spdlog)
