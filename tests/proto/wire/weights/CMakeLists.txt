shoal_test(weight_transfer_test
  SOURCES byte_ranges_test.cc digest_test.cc
  LIBRARIES shoal_weight_transfer)
