add_subdirectory(cluster)
add_subdirectory(hub/convert)
