# The patched CUB is the stress test's.
if(NOT TARGET subject_cub_patched)
  return()
endif()

# Adds allocator.cpp as two object libraries, of which the second is built with per-thread default streams.
# Further arguments are what they link.
function(add_differential_allocator target factory)
  add_library(${target} OBJECT allocator.cpp)
  add_library(${target}_per_thread OBJECT allocator.cpp)
  target_compile_definitions(${target} PRIVATE DIFFERENTIAL_FACTORY=${factory})
  target_compile_definitions(${target}_per_thread PRIVATE
    DIFFERENTIAL_FACTORY=${factory}PerThread CUDA_API_PER_THREAD_DEFAULT_STREAM)
  foreach(build IN ITEMS ${target} ${target}_per_thread)
    target_compile_definitions(${build} PRIVATE CUB_WRAPPED_NAMESPACE=${build})
    target_include_directories(${build} SYSTEM PRIVATE ${cub_dirs})
    target_link_libraries(${build} PRIVATE ${ARGN})
    add_dependencies(${build} subject_cub_patched)
    add_escaped_calls_test(${build})
  endforeach()
endfunction()

get_target_property(cub_dirs subject_cub_patched INCLUDE_DIRECTORIES)
add_differential_allocator(differential_cub MakeCub caching_allocator)
add_differential_allocator(differential_overlay MakeOverlay caching_allocator::cub_overlay caching_allocator::compiled)

add_library(differential_tests OBJECT
  comparison.cpp differential_test.cpp execution.cpp generator.cpp program.cpp safety.cpp safety_test.cpp)
target_compile_definitions(differential_tests PRIVATE
  PROOF_DEFAULT_EFFORT=$<IF:$<BOOL:${CACHING_ALLOCATOR_SANITIZER}>,0,1>)
target_link_libraries(differential_tests PUBLIC test_main fmt::fmt)
add_escaped_calls_test(differential_tests)
set(common differential_tests differential_cub differential_cub_per_thread)

add_executable(differential-tests)
target_link_libraries(differential-tests PRIVATE
  ${common} differential_overlay differential_overlay_per_thread caching_allocator::compiled)
# Run by hand, it takes a new seed each time.
add_test(NAME differential-tests.simulated COMMAND differential-tests --rng-seed 1)
set_tests_properties(differential-tests.simulated PROPERTIES LABELS simulated TIMEOUT 600)

# The same test of the overlay in other headers, such as an earlier release's:
#   cmake -DCACHING_ALLOCATOR_BASELINE_DIR=FOLDER BUILD && cmake --build BUILD --target differential-baseline
if(CACHING_ALLOCATOR_BASELINE_DIR)
  add_library(baseline_overlay INTERFACE)
  target_include_directories(baseline_overlay INTERFACE
    ${CACHING_ALLOCATOR_BASELINE_DIR}/caching_allocator/compat/overlay)
  add_differential_allocator(differential_baseline MakeOverlay baseline_overlay caching_allocator)
  add_executable(differential-baseline)
  target_link_libraries(differential-baseline PRIVATE ${common} differential_baseline differential_baseline_per_thread)
endif()
