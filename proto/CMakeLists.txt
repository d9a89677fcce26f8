# This finds protobuf too, by CMake's module or by protobuf's own package, whichever gRPC was built
# with. The two define the same targets, so asking for protobuf here as well could clash.
find_package(gRPC CONFIG REQUIRED)
# For the files that must tell releases apart, such as 1051 for 1.51. Old ones have no such macro.
math(EXPR grpc_release "${gRPC_VERSION_MAJOR} * 1000 + ${gRPC_VERSION_MINOR}")

# gRPC's headers use Abseil's, which must agree with its library on NDEBUG. A recent library that
# was built with NDEBUG lacks part of a mutex's destructor, so linking one tells which kind this is.
include(CheckSourceCompiles)
block()
  set(CMAKE_REQUIRED_LIBRARIES gRPC::grpc++)
  check_source_compiles(CXX "#include <absl/synchronization/mutex.h>
                             int main() { absl::Mutex mutex; }" SHOAL_ABSEIL_LINKS_WITHOUT_NDEBUG)
endblock()
if(NOT SHOAL_ABSEIL_LINKS_WITHOUT_NDEBUG)
  target_compile_definitions(gRPC::grpc++ INTERFACE NDEBUG)
endif()

# shoal_protocol(NAME FILE) compiles shoal/v1/FILE.proto, to be included as "shoal/v1/FILE.pb.h".
function(shoal_protocol name file)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/shoal/v1/${file}.proto)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/shoal/v1/${file})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out . --grpc_out .
            --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${source}
    DEPENDS ${source})
  add_library(${name} STATIC ${stem}.pb.cc ${stem}.grpc.pb.cc)
  target_include_directories(${name} SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${name} PUBLIC gRPC::grpc++ protobuf::libprotobuf ${ARGN})
  target_compile_options(${name} PRIVATE -w)
endfunction()

add_subdirectory(transport/tls)
shoal_library(shoal_channels
  SOURCES transport/address.cc transport/channels.cc
  PUBLIC shoal_base gRPC::grpc++
  PRIVATE shoal_tls shoal_tls_credentials)

shoal_protocol(shoal_weights_protocol weights)
add_subdirectory(wire/weights)

find_package(spdlog REQUIRED)
shoal_protocol(shoal_cluster_protocol cluster)
shoal_library(shoal_proto
  SOURCES transport/event_loop.cc transport/grpc_log.cc transport/link_probe.cc transport/log.cc
          transport/socket_pump.cc transport/watchdog.cc wire/wire.cc
  PUBLIC shoal_channels shoal_cluster_protocol shoal_model_types shoal_sampling
  PRIVATE spdlog::spdlog)
set_property(SOURCE transport/grpc_log.cc
             PROPERTY COMPILE_DEFINITIONS SHOAL_GRPC_RELEASE=${grpc_release})
