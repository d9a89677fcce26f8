# Fails if a kernel object built with special processor flags defines a function that the linker
# could choose over another file's copy. Takes NM and OBJECTS.
list(FILTER OBJECTS EXCLUDE REGEX "portable")
foreach(object IN LISTS OBJECTS)
  execute_process(COMMAND ${NM} --defined-only --extern-only --demangle ${object}
                  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  if(symbols MATCHES " W ([^\n]*)" OR NOT symbols MATCHES " T shoal::cpu::[a-z0-9]+_kernels")
    message(FATAL_ERROR "${object} must define its table and no shared function:\n${symbols}")
  endif()
endforeach()
