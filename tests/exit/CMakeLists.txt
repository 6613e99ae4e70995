add_executable(exit-client main.cpp holder.cpp)
target_compile_definitions(exit-client PRIVATE USE_ALLOCATORS=UseInProgram)
target_link_libraries(exit-client PRIVATE ${header_only_engine} harness_runtime)
set_target_properties(exit-client PROPERTIES ENABLE_EXPORTS ON BUILD_RPATH_USE_ORIGIN ON)

# Each library has its own copy of the allocators' code, and makes its CUDA calls through the program's harness.
# The code is compiled once, and the linker gives each copy its name.
add_library(exit_holder OBJECT holder.cpp)
target_compile_definitions(exit_holder PRIVATE USE_ALLOCATORS=UseInLibrary)
target_compile_options(exit_holder PRIVATE -O0)
target_link_libraries(exit_holder PUBLIC ${header_only_engine} CUDA::cudart_static)
set_target_properties(exit_holder PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden EXPORT_COMPILE_COMMANDS OFF)
foreach(library IN ITEMS First Second)
  add_library(exit${library} SHARED)
  target_link_libraries(exit${library} PRIVATE exit_holder)
  target_link_options(exit${library} PRIVATE LINKER:--defsym=UseIn${library}Library=UseInLibrary
                      $<TARGET_PROPERTY:harness_runtime,INTERFACE_LINK_OPTIONS>)
  set_target_properties(exit${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  target_link_libraries(exit-client PRIVATE exit${library})
endforeach()

foreach(ending IN ITEMS return reset fork)
  foreach(runtime IN ITEMS simulated cuda)
    add_test(NAME exit.${ending}.${runtime} COMMAND exit-client ${runtime} ${ending})
    set_tests_properties(exit.${ending}.${runtime} PROPERTIES FAIL_REGULAR_EXPRESSION "." SKIP_RETURN_CODE 77 TIMEOUT 60)
  endforeach()
  set_tests_properties(exit.${ending}.cuda PROPERTIES LABELS gpu RESOURCE_LOCK gpu)
endforeach()
# The child abandons the allocators on purpose.
set_tests_properties(exit.fork.simulated PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
