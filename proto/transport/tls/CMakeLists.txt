find_package(OpenSSL 3 REQUIRED)

shoal_library(shoal_tls SOURCES node_files.cc pem.cc PUBLIC OpenSSL::Crypto shoal_base)
shoal_library(shoal_tls_credentials SOURCES credentials.cc PRIVATE gRPC::grpc++ shoal_tls)
set_property(SOURCE credentials.cc PROPERTY COMPILE_DEFINITIONS SHOAL_GRPC_RELEASE=${grpc_release})
