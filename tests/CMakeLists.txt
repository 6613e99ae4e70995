find_package(Catch2 ${oldest_Catch2} REQUIRED)

add_library(test_main STATIC support/main.cpp support/runtime.cpp)
target_link_libraries(test_main PUBLIC Catch2::Catch2 harness_runtime)
add_escaped_calls_test(test_main)

# Registers a binary that links test_main as <target>.simulated, <target>.cuda and <target>.contexts, labelled
# "simulated" or "gpu". Further arguments go to the binary.
function(add_runtime_tests target)
  foreach(runtime IN ITEMS simulated cuda contexts)
    add_test(NAME ${target}.${runtime} COMMAND ${target} --runtime ${runtime} ${ARGN})
  endforeach()
  set_tests_properties(${target}.simulated PROPERTIES LABELS simulated TIMEOUT 600)
  # The GPU suites are long, so one of each runtime runs at a time. A test that needs the whole GPU is RUN_SERIAL.
  set_tests_properties(${target}.cuda PROPERTIES RESOURCE_LOCK gpu-cuda)
  set_tests_properties(${target}.contexts PROPERTIES RESOURCE_LOCK gpu-contexts)
  # By message, not status: older Catch2 also exits with 4 when four assertions fail.
  set_tests_properties(${target}.cuda ${target}.contexts PROPERTIES
    LABELS gpu TIMEOUT 600 SKIP_REGULAR_EXPRESSION "All tests skipped: no usable GPU")
  add_escaped_calls_test(${target})
endfunction()

# Further arguments are targets, of which some exist only with the stress test.
function(add_cxx_option option)
  foreach(target IN LISTS ARGN)
    if(TARGET ${target})
      target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${option}>")
    endif()
  endforeach()
endfunction()

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp runtime/*.cpp allocator/*.cpp allocator/*.cu)
list(FILTER sources EXCLUDE REGEX "/support/(main|runtime)\\.cpp$")
# A test whose name ends so is compiled as a program with per-thread default streams would be.
file(GLOB per_thread_sources CONFIGURE_DEPENDS */*per_thread_build_test.cpp)
set_source_files_properties(${per_thread_sources} PROPERTIES
  COMPILE_DEFINITIONS CUDA_API_PER_THREAD_DEFAULT_STREAM SKIP_UNITY_BUILD_INCLUSION ON)
add_executable(allocator-tests ${sources})
# Most tests link the engine compiled once, to save time. The proof, the stress test and the routes have it header-only.
target_link_libraries(allocator-tests PRIVATE caching_allocator::compiled test_main)
target_link_options(allocator-tests PRIVATE LINKER:--wrap=_ZNSt6chrono3_V212steady_clock3nowEv)  # For allocator/clock.cpp.
add_escaped_calls_test(caching_allocator_compiled)
if(CACHING_ALLOCATOR_SANITIZER STREQUAL "thread")
  # The tests that are left out have one thread, and would take minutes.
  add_runtime_tests(allocator-tests --filenames-as-tags "~[long]~[#footprint_test]")
elseif(CACHING_ALLOCATOR_SANITIZER)
  # The compiled engine keeps UBSan's checks. In the tests' own code they are slow to compile.
  add_cxx_option(-fno-sanitize=undefined allocator-tests)
  add_runtime_tests(allocator-tests "~[long]")
else()
  # Each batch compiles much the same templates of Catch2 and the fixtures.
  set_target_properties(allocator-tests PROPERTIES UNITY_BUILD_BATCH_SIZE 20)
  add_runtime_tests(allocator-tests)
endif()

file(GLOB subdirectory_lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list_file IN LISTS subdirectory_lists)
  cmake_path(GET list_file PARENT_PATH subdirectory)
  add_subdirectory(${subdirectory})
endforeach()

# A sanitized run spends its time in these targets. Unoptimised, they compile hardly sooner and take three times as long.
if(CACHING_ALLOCATOR_SANITIZER)
  add_cxx_option(-Og caching_allocator_compiled harness_runtime proof_tests)
endif()
# These three checks double the time of a compilation. The engine, the buffers' tests and the examples keep them.
if(CACHING_ALLOCATOR_SANITIZER STREQUAL "address")
  add_cxx_option(-fno-sanitize=null,alignment,pointer-overflow
    harness_runtime harness_common harness_stress subject_cub subject_cub_patched proof_tests differential_cub
    differential_cub_per_thread differential_tests)
endif()
