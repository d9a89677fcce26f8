add_executable(paced_worker device_clock.cc hollow_file.cc made_up_text.cc main.cc paced_backend.cc)
target_link_libraries(paced_worker PRIVATE shoal_flags shoal_terminal shoal_weight_transfer)
shoal_unite(paced_worker)
# Its own work must take no time beside that of the device which it stands for.
target_compile_options(paced_worker PRIVATE -O2)
target_link_options(paced_worker PRIVATE LINKER:--wrap=pread)  # see hollow_file.cc
