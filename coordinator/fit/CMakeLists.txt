shoal_library(shoal_fit
  SOURCES activations.cc calibration.cc chooser.cc damage.cc divergence.cc fit.cc gatherer.cc
          judge.cc model.cc pruning.cc search.cc study.cc texts.cc trials.cc type_errors.cc
  PUBLIC shoal_convert
  PRIVATE shoal_engine shoal_weight_transfer)
# Every input of every product passes through here.
set_source_files_properties(gatherer.cc PROPERTIES COMPILE_OPTIONS -O3)
