# Whole programs that leak on purpose. One replaces operator new, which the sanitizers need for themselves.
if(CACHING_ALLOCATOR_SANITIZER)
  return()
endif()

add_executable(leaky-modules modules.cpp)
target_link_libraries(leaky-modules PRIVATE caching_allocator::compiled harness_runtime)
target_compile_options(leaky-modules PRIVATE -O0)

list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl_dirs)
add_executable(leaky-cub-client cub_client.cpp)
target_include_directories(leaky-cub-client SYSTEM PRIVATE ${cccl_dirs})
target_link_libraries(leaky-cub-client PRIVATE caching_allocator::cub_overlay caching_allocator::compiled harness_runtime)
target_compile_options(leaky-cub-client PRIVATE -O0)

foreach(runtime IN ITEMS simulated cuda)
  add_test(NAME reports.${runtime} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/reports_test.sh ${runtime}
           $<TARGET_FILE:leaky-modules> $<TARGET_FILE:leaky-cub-client>)
endforeach()
set_tests_properties(reports.cuda PROPERTIES LABELS gpu RUN_SERIAL ON SKIP_RETURN_CODE 77)
