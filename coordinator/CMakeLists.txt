add_subdirectory(cluster)
add_subdirectory(hub/convert)
add_subdirectory(text)
