find_package(nlohmann_json REQUIRED)

shoal_library(shoal_convert
  SOURCES bert.cc chat_templates.cc convert.cc gguf_source.cc float_arrays.cc hyperparameters.cc
          importance.cc json_value.cc output.cc recipe.cc safetensors.cc sentence_modules.cc
          tensor_names.cc tensors.cc vocabulary.cc
  PUBLIC shoal_model_types
  PRIVATE nlohmann_json::nlohmann_json)
