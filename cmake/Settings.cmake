# Compiler settings and target helpers, shared by the whole project and by engine/ built alone.
include_guard(GLOBAL)

option(SHOAL_WERROR "Treat compiler warnings as errors" OFF)
option(SHOAL_UNITY "Compile the sources of a library or a test program as one unit" ON)
set(SHOAL_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
set(SHOAL_OPTIMISE -O2 CACHE STRING "For all but the kernels; lower builds faster")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE ${SHOAL_OPTIMISE})
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH SHOAL_ROOT)

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers
                    $<$<BOOL:${SHOAL_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 sees overlaps in std::string's own concatenation (GCC bug 105329).
  add_compile_options(-Wno-restrict)
endif()
if(SHOAL_SANITIZE)
  # The assertions catch an index that is out of bounds but inside somebody's memory.
  add_compile_options(-fsanitize=${SHOAL_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g1)
  add_compile_definitions(_GLIBCXX_ASSERTIONS SHOAL_SANITIZED)
  add_link_options(-fsanitize=${SHOAL_SANITIZE})
endif()
if(SHOAL_SANITIZE STREQUAL "thread")
  add_link_options(LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/private_std.map)
endif()

find_program(SHOAL_CCACHE ccache)
if(SHOAL_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${SHOAL_ROOT}
                                  ${SHOAL_CCACHE})
endif()
find_program(SHOAL_MOLD mold)
# mold exports what a shared library refers to, whatever the version script says.
if(SHOAL_MOLD AND NOT SHOAL_SANITIZE STREQUAL "thread")
  # Not every pair works: mold 2.40 cannot read a linker script that comes with GCC 16.
  include(CheckLinkerFlag)
  check_linker_flag(CXX -fuse-ld=mold SHOAL_MOLD_WORKS)
  if(SHOAL_MOLD_WORKS)
    add_link_options(-fuse-ld=mold)
  endif()
endif()

# shoal_unite(TARGET) compiles the target's sources as one unit. Most of a source's time goes to the
# headers and templates of gRPC, JSON and the standard library, and a unit pays for those once. In
# return, two of its sources may not give one name to different things, even in unnamed namespaces.
# A source with options or definitions of its own stays out of the unit.
function(shoal_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SHOAL_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  # The unit names its sources by full paths. Kept out of __FILE__, they do not stop ccache from
  # serving other checkouts.
  target_compile_options(${target} PRIVATE -fmacro-prefix-map=${SHOAL_ROOT}/=)
  # GCC takes an included source for a header, whose classes must not hold file-local types.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

# shoal_library(NAME SOURCES file... [PUBLIC target...] [PRIVATE target...])
# Headers are included by their path from the repository's root.
function(shoal_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  target_include_directories(${name} PUBLIC ${SHOAL_ROOT})
  target_link_libraries(${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  # The engine's sources include little, and how its loops are inlined must not depend on what else
  # is in their unit.
  set(engine ${SHOAL_ROOT}/engine)
  cmake_path(IS_PREFIX engine ${CMAKE_CURRENT_SOURCE_DIR} in_engine)
  if(NOT in_engine)
    shoal_unite(${name})
  endif()
endfunction()

include(${CMAKE_CURRENT_LIST_DIR}/Gpu.cmake)
