shoal_test(model_accuracy_test SOURCES model_accuracy_test.cc weight_codec_test.cc
           LIBRARIES shoal_test_accuracy)
