# A sanitizer's own checks would be counted too.
if(CACHING_ALLOCATOR_SANITIZER)
  return()
endif()

# In this copy of the engine, the compiler calls a counter at every branch.
add_library(counted_engine OBJECT ${PROJECT_SOURCE_DIR}/caching_allocator/caching_allocator.cpp)
target_link_libraries(counted_engine PUBLIC caching_allocator)
target_compile_definitions(counted_engine INTERFACE CACHING_ALLOCATOR_COMPILED)
target_compile_options(counted_engine PRIVATE -Og -fsanitize-coverage=trace-pc)
set_target_properties(counted_engine PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_executable(step-tests steps_test.cpp)
target_link_libraries(step-tests PRIVATE counted_engine test_main)
add_test(NAME step-tests.simulated COMMAND step-tests --runtime simulated)
set_tests_properties(step-tests.simulated PROPERTIES LABELS simulated)
