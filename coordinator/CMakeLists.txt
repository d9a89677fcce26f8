add_subdirectory(hub/convert)
