# Fails if OBJECTS refer to a CUDA runtime or driver function that is not among WRAPPED. NM is the symbol lister.
cmake_minimum_required(VERSION 3.25)

execute_process(COMMAND ${NM} --undefined-only ${OBJECTS} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " U (cu(da)?[A-Z]|__cudaLaunch)[A-Za-z0-9_]*" calls "${symbols}")
list(TRANSFORM calls REPLACE " U " "")
list(REMOVE_DUPLICATES calls)
# Naming an error needs no device.
list(REMOVE_ITEM calls ${WRAPPED} cudaGetErrorName cudaGetErrorString)
if(calls)
  list(JOIN calls ", " calls)
  message(FATAL_ERROR "Calls escape the harness: ${calls}. Add them to stress/runtime/calls.def.")
endif()
