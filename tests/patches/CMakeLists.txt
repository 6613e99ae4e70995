# The code under test here is CUB's and a script, so the sanitizers have nothing to add.
if(CACHING_ALLOCATOR_SANITIZER)
  return()
endif()

set(apply ${PROJECT_SOURCE_DIR}/patches/apply)
file(GLOB_RECURSE patch_files CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/patches/*.patch ${PROJECT_SOURCE_DIR}/patches/*.awk ${PROJECT_SOURCE_DIR}/patches/*.txt)

add_library(patch_tests OBJECT race_test.cpp follow_ups_test.cpp)
target_link_libraries(patch_tests PUBLIC harness_runtime Catch2::Catch2WithMain)
add_custom_target(cub_checks)

# Builds the tests against the cub/ in `include_dir` at one level: stock, patched or follow-ups.
function(add_cub_check release include_dir level)
  set(target cub-${release}-${level})
  set(levels stock patched follow-ups)
  list(FIND levels ${level} level_number)
  add_executable(${target} cub_under_test.cpp)
  target_link_libraries(${target} PRIVATE patch_tests)
  target_compile_definitions(${target} PRIVATE PATCH_LEVEL=${level_number} CCCL_IGNORE_DEPRECATED_API)
  target_compile_options(${target} PRIVATE -O0)
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(${target} SYSTEM BEFORE PRIVATE ${include_dir})

  if(NOT level STREQUAL "stock")
    set(output ${CMAKE_CURRENT_BINARY_DIR}/include/${target})
    add_custom_command(OUTPUT ${output}/cub/util_allocator.cuh
      COMMAND ${CMAKE_COMMAND} -E rm -rf ${output}
      COMMAND ${apply} --output ${output} ${include_dir} $<$<STREQUAL:${level},follow-ups>:--follow-ups>
      DEPENDS ${apply} ${patch_files} ${include_dir}/cub/util_allocator.cuh
      COMMAND_EXPAND_LISTS VERBATIM)
    target_sources(${target} PRIVATE ${output}/cub/util_allocator.cuh)
    target_include_directories(${target} SYSTEM BEFORE PRIVATE ${output})
  endif()

  add_dependencies(cub_checks ${target})
  add_test(NAME patches.${target} COMMAND ${target})
  set_tests_properties(patches.${target} PROPERTIES LABELS cub-${release})
endfunction()

function(add_cub_checks release include_dir)
  add_cub_check(${release} ${include_dir} stock)
  add_cub_check(${release} ${include_dir} patched)
  execute_process(COMMAND ${apply} --check ${include_dir} OUTPUT_VARIABLE verdict)
  if(verdict MATCHES "cccl-2.5.0-and-later")
    add_cub_check(${release} ${include_dir} follow-ups)
  endif()
endfunction()

find_path(toolkit_cub cub/util_allocator.cuh PATHS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl
          NO_DEFAULT_PATH NO_CACHE REQUIRED)
execute_process(COMMAND ${apply} --check ${toolkit_cub} RESULT_VARIABLE status OUTPUT_VARIABLE verdict)
if(status EQUAL 0 OR status EQUAL 3)
  # The toolkit is already fixed, or newer than the patches: there is no "before" to test.
  add_test(NAME patches.cub-toolkit COMMAND ${CMAKE_COMMAND} -E echo "skipped: ${verdict}")
  set_tests_properties(patches.cub-toolkit PROPERTIES SKIP_REGULAR_EXPRESSION skipped LABELS cub-toolkit)
else()
  add_cub_checks(toolkit ${toolkit_cub})
  foreach(name IN ITEMS apply variants writes)
    add_test(NAME patches.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.sh ${apply} ${toolkit_cub})
    set_tests_properties(patches.${name} PROPERTIES ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
  endforeach()
endif()

# patches/check-versions links other releases' include folders here.
file(GLOB releases CONFIGURE_DEPENDS ${PROJECT_BINARY_DIR}/cub-releases/*)
foreach(include_dir IN LISTS releases)
  cmake_path(GET include_dir FILENAME release)
  add_cub_checks(${release} ${include_dir})
endforeach()
