add_subdirectory(wire/weights)
shoal_test(proto_test SOURCES transport/channels_test.cc wire/proto_test.cc LIBRARIES shoal_proto)
