# The sanitizers have nothing to add, and their own run times keep libraries loaded.
if(CACHING_ALLOCATOR_SANITIZER)
  return()
endif()

list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl_dirs)

add_library(plugin_code OBJECT plugin.cpp)
target_compile_options(plugin_code PRIVATE -O0)
target_link_libraries(plugin_code PUBLIC caching_allocator CUDA::cudart_static)
add_library(overlay_plugin_code OBJECT overlay_plugin.cpp)
target_compile_options(overlay_plugin_code PRIVATE -O0)
target_link_libraries(overlay_plugin_code PUBLIC caching_allocator::cub_overlay CUDA::cudart_static)
target_include_directories(overlay_plugin_code SYSTEM PRIVATE ${cccl_dirs})
set_target_properties(plugin_code overlay_plugin_code PROPERTIES POSITION_INDEPENDENT_CODE ON)

# The program keeps its copy of the engine to itself, so each plugin runs its own.
add_executable(unloading-host host.cpp)
target_link_libraries(unloading-host PRIVATE caching_allocator::compiled harness_runtime ${CMAKE_DL_LIBS})
target_link_options(unloading-host PRIVATE LINKER:--exclude-libs,$<TARGET_FILE_NAME:caching_allocator_compiled>)
set_target_properties(unloading-host PROPERTIES ENABLE_EXPORTS ON CXX_VISIBILITY_PRESET hidden)

foreach(plugin IN ITEMS hidden_plugin earlier_plugin later_plugin earlier_overlay_plugin later_overlay_plugin)
  add_library(${plugin} MODULE)
  string(REGEX REPLACE "^[a-z]+_(.*)" "\\1_code" code ${plugin})
  target_link_libraries(${plugin} PRIVATE ${code})
  target_link_options(${plugin} PRIVATE $<TARGET_PROPERTY:harness_runtime,INTERFACE_LINK_OPTIONS>)
  add_dependencies(unloading-host ${plugin})
endforeach()
# The version script hides every C++ symbol, so only the allocator can keep this plugin loaded.
target_link_options(hidden_plugin PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/plugin.map)

foreach(survivor IN ITEMS graph thread own default)
  add_test(NAME unload.${survivor} COMMAND unloading-host ${survivor} $<TARGET_FILE:hidden_plugin>)
endforeach()
# With GCC these two share the statics of inline functions, and the later one can unload.
foreach(survivor IN ITEMS thread default fork)
  add_test(NAME unload.${survivor}.later
           COMMAND unloading-host ${survivor} $<TARGET_FILE:later_plugin> $<TARGET_FILE:earlier_plugin>)
endforeach()
foreach(case IN ITEMS block loader)
  add_test(NAME unload.${case}
           COMMAND unloading-host ${case} $<TARGET_FILE:later_overlay_plugin> $<TARGET_FILE:earlier_overlay_plugin>)
endforeach()
