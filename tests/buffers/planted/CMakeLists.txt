# Shows that the buffers' scenarios catch faults, which are planted in a copy of the headers.
# Those for record-stream and pinned-async are faults of an allocator: see tests/stress/checks_test.cpp.
set(copy ${CMAKE_CURRENT_BINARY_DIR}/include)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/caching_allocator/*.hpp)
add_custom_command(
  OUTPUT ${copy}/planted.stamp
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${copy} -P ${CMAKE_CURRENT_SOURCE_DIR}/plant.cmake
  DEPENDS plant.cmake ${headers}
  COMMENT "Planting faults in a copy of the buffers"
  VERBATIM)

add_executable(planted-buffers main.cpp ${copy}/planted.stamp)
set_source_files_properties(main.cpp PROPERTIES OBJECT_DEPENDS ${copy}/planted.stamp SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(planted-buffers BEFORE PRIVATE ${copy})
target_compile_options(planted-buffers PRIVATE -O0 -U_FORTIFY_SOURCE)
target_link_libraries(planted-buffers PRIVATE harness_subjects harness_stress)
# The libraries hold the sound versions, so the damaged ones need other names.
target_compile_definitions(planted-buffers PRIVATE
  caching_allocator=planted_allocator buffered=planted StagingScenario=PlantedStaging LargeScenario=PlantedLarge
  TypedBuffersScenario=PlantedTypedBuffers SharedBuffersScenario=PlantedSharedBuffers)

function(add_planted_test scenario fault expected)
  add_test(NAME planted.${scenario}.${fault} COMMAND planted-buffers ${scenario} ${fault})
  set_tests_properties(planted.${scenario}.${fault} PROPERTIES LABELS simulated PASS_REGULAR_EXPRESSION "${expected}")
endfunction()

function(add_corruption_tests scenario)
  add_planted_test(${scenario} none "verdict: clean")
  foreach(fault IN LISTS ARGN)
    add_planted_test(${scenario} ${fault} "caught corruption")
  endforeach()
endfunction()

add_corruption_tests(staging write-does-not-wait read-does-not-wait query-never-blocks)
add_corruption_tests(typed-buffers stream-not-recorded previous-owner-ignored data-orders-nothing)
add_corruption_tests(shared-buffers write-never-copies write-overtakes-readers lazy-copy-unannounced
                     stream-not-recorded)
add_corruption_tests(large offset-wraps)
# The block is 64 KiB, and the scenario writes far beyond it.
add_planted_test(large size-wraps "caught (crash|overlap|corruption|cuda-error)")
