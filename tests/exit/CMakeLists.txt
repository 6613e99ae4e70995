add_executable(exit-client main.cpp holder.cpp)
target_compile_definitions(exit-client PRIVATE USE_ALLOCATORS=UseInProgram)
target_link_libraries(exit-client PRIVATE caching_allocator harness_runtime)
set_target_properties(exit-client PROPERTIES ENABLE_EXPORTS ON BUILD_RPATH_USE_ORIGIN ON)

# Each library has its own copy of the allocators' code, and makes its CUDA calls through the program's harness.
foreach(library IN ITEMS First Second)
  add_library(exit${library} SHARED holder.cpp)
  target_compile_definitions(exit${library} PRIVATE USE_ALLOCATORS=UseIn${library}Library)
  target_compile_options(exit${library} PRIVATE -O0)
  target_link_libraries(exit${library} PRIVATE caching_allocator CUDA::cudart_static)
  target_link_options(exit${library} PRIVATE $<TARGET_PROPERTY:harness_runtime,INTERFACE_LINK_OPTIONS>)
  set_target_properties(exit${library} PROPERTIES
    CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} EXPORT_COMPILE_COMMANDS OFF)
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
