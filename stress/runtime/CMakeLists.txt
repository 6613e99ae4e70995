add_library(harness_runtime STATIC
  accounted_calls.cpp contexts.cpp driver_entry_points.cpp entry_points.cpp if_bodies.cpp interception.cpp
  page_ledger.cpp resource_ledger.cpp runtime.cpp sanitizer.cpp work.cpp
  real/contexts_backend.cpp real/contexts_driver.cpp real/cuda_backend.cpp real/driver.cpp real/gate_flags.cpp
  real/green_contexts.cpp real/kernels.cu real/survey.cpp
  simulated/capture.cpp simulated/contexts.cpp simulated/devices.cpp simulated/driver.cpp simulated/graphs.cpp
  simulated/heap.cpp simulated/launches.cpp simulated/memory.cpp simulated/nodes.cpp simulated/scheduler.cpp
  simulated/simulator.cpp simulated/streams.cpp simulated/address_space.cpp simulated/virtual_memory.cpp
  simulated/conditionals.cpp)
target_include_directories(harness_runtime PUBLIC ${PROJECT_SOURCE_DIR})
# Never the driver's library: the programs must start on a machine that has none.
target_link_libraries(harness_runtime PUBLIC CUDA::cudart_static Threads::Threads PRIVATE fmt::fmt ${CMAKE_DL_LIBS})

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS calls.def)
file(STRINGS calls.def entries REGEX "^HARNESS_(STREAM_)?CALL\\(")
# The per-thread spellings that name no stream are written out in entry_points.cpp.
set(wrapped cudaMemcpy_ptds cudaGetDriverEntryPoint_ptsz cudaGetDriverEntryPointByVersion_ptsz)
foreach(entry IN LISTS entries)
  string(REGEX MATCH "^HARNESS_(STREAM_)?CALL\\(([A-Za-z]+), *([_a-z0-9]*)," _ "${entry}")
  list(APPEND wrapped cuda${CMAKE_MATCH_2}${CMAKE_MATCH_3})
  if(CMAKE_MATCH_1)
    list(APPEND wrapped cuda${CMAKE_MATCH_2}${CMAKE_MATCH_3}_ptsz)
  endif()
endforeach()
list(REMOVE_DUPLICATES wrapped)
list(JOIN wrapped ",--wrap=" wrap_options)
# --undefined pulls the entry points in even when their callers come later on the link line.
target_link_options(harness_runtime INTERFACE "LINKER:--undefined=__wrap_cudaGetDevice,--wrap=${wrap_options}")
set_target_properties(harness_runtime PROPERTIES WRAPPED_CALLS "${wrapped}")

# Adds a test that fails if the target's own objects make a CUDA call that would go past the layer.
function(add_escaped_calls_test target)
  get_target_property(sources ${target} SOURCES)
  if(NOT sources)  # All its objects are another target's.
    return()
  endif()
  add_test(NAME ${target}.no-escaped-calls
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<TARGET_OBJECTS:${target}>"
            "-DWRAPPED=$<TARGET_PROPERTY:harness_runtime,WRAPPED_CALLS>"
            -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/find_escaped_calls.cmake)
endfunction()
