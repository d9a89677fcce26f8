shoal_test(convert_test SOURCES convert_test.cc real_model_test.cc
           LIBRARIES shoal_convert shoal_hub shoal_test_accuracy shoal_text)
