# The sanitizers have nothing to add, and their own run times keep libraries loaded.
if(CACHING_ALLOCATOR_SANITIZER)
  return()
endif()

# The version script hides every C++ symbol, so only the allocator can keep the plugin loaded.
add_library(unloading_plugin MODULE plugin.cpp)
target_compile_options(unloading_plugin PRIVATE -O0)
target_link_libraries(unloading_plugin PRIVATE caching_allocator CUDA::cudart_static)
target_link_options(unloading_plugin PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/plugin.map
                    $<TARGET_PROPERTY:harness_runtime,INTERFACE_LINK_OPTIONS>)

add_executable(unloading-host host.cpp)
target_link_libraries(unloading-host PRIVATE caching_allocator::compiled harness_runtime ${CMAKE_DL_LIBS})
set_target_properties(unloading-host PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(unloading-host unloading_plugin)
foreach(survivor IN ITEMS graph thread own default)
  add_test(NAME unload.${survivor} COMMAND unloading-host $<TARGET_FILE:unloading_plugin> ${survivor})
endforeach()
