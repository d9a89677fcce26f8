shoal_library(shoal_quality SOURCES base_file.cc perplexity.cc PUBLIC shoal_sampling)
# Every logit of every scored token passes through here.
target_compile_options(shoal_quality PRIVATE -O2)
