add_subdirectory(weights)
shoal_test(proto_test SOURCES proto_test.cc LIBRARIES shoal_proto)
