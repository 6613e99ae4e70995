# CUB and the racy reference are the stress test's.
if(NOT TARGET harness_subjects)
  return()
endif()

# All but the allocators themselves, so that tests/mutate can link it with a mutant.
add_library(proof_tests OBJECT
  allocation_cases.cpp conclusion.cpp contexts_test.cpp delays_test.cpp explorer.cpp faults_test.cpp fixture.cpp
  free_cases.cpp graph_cases.cpp graph_steps.cpp heap_cases.cpp housekeeping_cases.cpp invariant_checker.cpp
  graph_set_cases.cpp memory_map.cpp model_test.cpp neighbour_cases.cpp pause_cases.cpp pending_work.cpp probe.cpp
  race_cases.cpp random_scripts_test.cpp schedules_test.cpp scripts.cpp sharing_cases.cpp sharing_test.cpp)
target_compile_definitions(proof_tests PRIVATE PROOF_DEFAULT_EFFORT=$<IF:$<BOOL:${CACHING_ALLOCATOR_SANITIZER}>,0,1>)
target_link_libraries(proof_tests PUBLIC harness_subjects test_main)
target_link_options(proof_tests INTERFACE
  "LINKER:--wrap=pthread_mutex_lock,--wrap=pthread_mutex_trylock,--wrap=pthread_mutex_unlock"
  "LINKER:--wrap=__tsan_mutex_pre_lock,--wrap=__tsan_mutex_post_lock"
  "LINKER:--wrap=__tsan_mutex_pre_unlock,--wrap=__tsan_mutex_post_unlock"
  "LINKER:--wrap=getrlimit,--wrap=nanosleep,--wrap=_ZNSt6chrono3_V212steady_clock3nowEv"
  "LINKER:--wrap=_Znwm,--wrap=_ZnwmSt11align_val_t")
add_escaped_calls_test(proof_tests)

add_executable(allocator-proof)
if(NOT CACHING_ALLOCATOR_SANITIZER)  # It links as a mutant does, which is worth a second compilation in one build.
  target_sources(allocator-proof PRIVATE ${PROJECT_SOURCE_DIR}/stress/subjects/hardened.cpp)
endif()
target_link_libraries(allocator-proof PRIVATE proof_tests)
if(CACHING_ALLOCATOR_SANITIZER STREQUAL "thread")
  add_runtime_tests(allocator-proof "[schedules],[explorer]")  # In the rest, no two threads ever overlap.
else()
  add_runtime_tests(allocator-proof --rng-seed 1)  # Run by hand, it takes a new seed each time.
endif()

find_package(Python3 3.10 COMPONENTS Interpreter)
if(Python3_FOUND AND NOT CACHING_ALLOCATOR_SANITIZER)
  add_test(NAME mutations-apply COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/mutants.py check)
endif()

# The same tests on each copy of the headers that tests/mutate has left in the build folder. The linker takes a
# program's own hardened.cpp, and so never needs the one in harness_subjects.
add_custom_target(mutants)
file(GLOB copies CONFIGURE_DEPENDS ${PROJECT_BINARY_DIR}/mutants/*)
foreach(copy IN LISTS copies)
  cmake_path(GET copy FILENAME mutation)
  add_executable(mutant-${mutation} EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/stress/subjects/hardened.cpp)
  target_include_directories(mutant-${mutation} BEFORE PRIVATE ${copy})
  target_compile_options(mutant-${mutation} PRIVATE -w)
  target_link_libraries(mutant-${mutation} PRIVATE proof_tests)
  add_dependencies(mutants mutant-${mutation})
endforeach()
