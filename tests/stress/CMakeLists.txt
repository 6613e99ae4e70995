if(NOT TARGET allocator-stress)
  return()
endif()

# Beside the tests the engine is compiled anyway, which spares the scenarios three copies. The subjects keep their own.
target_link_libraries(harness_stress PRIVATE caching_allocator::compiled)

add_executable(allocator-stress-faulty faulty_main.cpp)
target_link_libraries(allocator-stress-faulty PRIVATE harness_subjects harness_stress)

add_library(fake_driver SHARED fake_driver.cpp)
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake_driver)

add_executable(stress-tests checks_test.cpp command_line_test.cpp health_check_test.cpp invocation.cpp
               latest_run_test.cpp process_test.cpp report_test.cpp soak_test.cpp summarize_test.cpp verdicts_test.cpp)
target_link_libraries(stress-tests PRIVATE Catch2::Catch2WithMain nlohmann_json::nlohmann_json)
target_include_directories(stress-tests PRIVATE ${PROJECT_SOURCE_DIR})
# It only waits for other processes.
target_compile_options(stress-tests PRIVATE -O0 -U_FORTIFY_SOURCE -fno-sanitize=all)
target_compile_definitions(stress-tests PRIVATE
  STRESS_PROGRAM="$<TARGET_FILE:allocator-stress>" FAULTY_PROGRAM="$<TARGET_FILE:allocator-stress-faulty>"
  SAMPLE_REPORT_1="${CMAKE_CURRENT_SOURCE_DIR}/report_v1.json"
  SAMPLE_REPORT_2="${CMAKE_CURRENT_SOURCE_DIR}/report_v2.json"
  FAKE_DRIVER_FOLDER="$<TARGET_FILE_DIR:fake_driver>" FARM_FOLDER="${PROJECT_SOURCE_DIR}/stress/farm"
  PROJECT_VERSION="${PROJECT_VERSION}" SANITIZER="${CACHING_ALLOCATOR_SANITIZER}")
add_dependencies(stress-tests allocator-stress allocator-stress-faulty fake_driver)

function(add_stress_test name tag label)
  add_test(NAME stress.${name} COMMAND stress-tests "[${tag}]")
  set_tests_properties(stress.${name} PROPERTIES LABELS "${label}" TIMEOUT 600)
endfunction()

add_stress_test(hardened hardened "simulated;sanitize")
if(CACHING_ALLOCATOR_SANITIZER)
  # The other groups run broken allocators on purpose, which a sanitizer would only report in its own words.
  add_stress_test(sanitizer sanitizer "simulated;sanitize")
  return()
endif()

foreach(group IN ITEMS races references checks soak process command-line report summarize latest-run health-check)
  add_stress_test(${group} ${group} simulated)
endforeach()
add_test(NAME stress.large.heap
         COMMAND allocator-stress --runtime simulated --scenario large --threads 1 --seconds 0.1 --heap)
set_tests_properties(stress.large.heap PROPERTIES LABELS simulated)
foreach(group IN ITEMS races hardened)
  add_stress_test(${group}.gpu ${group} gpu)
  set_tests_properties(stress.${group}.gpu PROPERTIES
    ENVIRONMENT STRESS_TEST_ON_GPU=1 RESOURCE_LOCK gpu-stress SKIP_REGULAR_EXPRESSION "no usable GPU for the stress test")
endforeach()

foreach(target IN ITEMS harness_stress harness_subjects subject_cub subject_cub_patched)
  add_escaped_calls_test(${target})
endforeach()
