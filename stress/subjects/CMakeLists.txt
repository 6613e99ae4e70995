set(CACHING_ALLOCATOR_CUB_INCLUDE_DIR "" CACHE PATH
    "Folder holding the cub/ that the subjects cub and cub-patched are built from (default: the toolkit's)")

find_path(toolkit_cub_dir cub/util_allocator.cuh PATHS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl
          NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
if(CACHING_ALLOCATOR_CUB_INCLUDE_DIR)
  set(cub_dir ${CACHING_ALLOCATOR_CUB_INCLUDE_DIR})
else()
  set(cub_dir ${toolkit_cub_dir})
endif()
if(NOT EXISTS "${cub_dir}/cub/util_allocator.cuh")
  message(FATAL_ERROR "No cub/util_allocator.cuh in '${cub_dir}': set CACHING_ALLOCATOR_CUB_INCLUDE_DIR")
endif()

# CMake drops /usr/include from the include path, which would let the toolkit's CUB win. A link cannot be dropped.
set(stock_dir ${CMAKE_CURRENT_BINARY_DIR}/cub-stock)
file(MAKE_DIRECTORY ${stock_dir})
file(CREATE_LINK ${cub_dir}/cub ${stock_dir}/cub SYMBOLIC)
string(MD5 cub_origin "${cub_dir}")

set(patched_dir ${CMAKE_CURRENT_BINARY_DIR}/cub-patched)
file(GLOB patch_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/patches/apply ${PROJECT_SOURCE_DIR}/patches/*.txt
     ${PROJECT_SOURCE_DIR}/patches/*.awk ${PROJECT_SOURCE_DIR}/patches/race/*)
add_custom_command(
  OUTPUT ${patched_dir}/cub_patch_status.hpp
  COMMAND ${CMAKE_COMMAND} -DAPPLY=${PROJECT_SOURCE_DIR}/patches/apply -DINCLUDE_DIR=${cub_dir}
          -DOUTPUT_DIR=${patched_dir} -P ${CMAKE_CURRENT_SOURCE_DIR}/patch_cub.cmake
  DEPENDS patch_cub.cmake ${patch_files} ${cub_dir}/cub/util_allocator.cuh
  COMMENT "Patching a copy of CUB's allocator"
  VERBATIM)

add_library(subject_cub OBJECT cub.cpp)
add_library(subject_cub_patched OBJECT cub.cpp ${patched_dir}/cub_patch_status.hpp)
target_include_directories(subject_cub_patched SYSTEM PRIVATE ${patched_dir})
target_compile_definitions(subject_cub_patched PRIVATE SUBJECT_CUB_PATCHED CUB_WRAPPED_NAMESPACE=cub_patched)
foreach(target subject_cub subject_cub_patched)
  target_include_directories(${target} SYSTEM PRIVATE ${stock_dir} ${cub_dir})
  if(toolkit_cub_dir)  # An old CUB comes without the libcu++ headers that it includes.
    target_include_directories(${target} SYSTEM PRIVATE ${toolkit_cub_dir})
  endif()
  # The definition is unused: it rebuilds the object when the link above moves to older files.
  target_compile_definitions(${target} PRIVATE SUBJECT_CUB_ORIGIN=${cub_origin})
  target_link_libraries(${target} PRIVATE caching_allocator)
endforeach()

set(CACHING_ALLOCATOR_BASELINE_DIR "" CACHE PATH
    "Folder holding the caching_allocator/ that the subject baseline is built from (default: no such subject)")

# Adds an object library that defines the subject baseline, from the headers in FOLDER/caching_allocator.
function(add_baseline target folder)
  # The rest of that folder, such as its own stress/, must stay off the include path.
  set(headers_only ${CMAKE_CURRENT_BINARY_DIR}/${target}-include)
  file(MAKE_DIRECTORY ${headers_only})
  file(CREATE_LINK ${folder}/caching_allocator ${headers_only}/caching_allocator SYMBOLIC)
  add_library(${target} OBJECT ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/baseline.cpp)
  target_include_directories(${target} BEFORE PRIVATE ${headers_only})
  target_compile_definitions(${target} PRIVATE SUBJECT_BASELINE_DIR="${folder}"
    CACHING_ALLOCATOR_NAMESPACE=baseline_allocator)
  target_compile_options(${target} PRIVATE -w)
  target_link_libraries(${target} PRIVATE caching_allocator)
endfunction()

if(NOT CACHING_ALLOCATOR_BASELINE_DIR)
  add_library(subject_baseline OBJECT baseline.cpp)
  target_link_libraries(subject_baseline PRIVATE caching_allocator)
elseif(EXISTS ${CACHING_ALLOCATOR_BASELINE_DIR}/caching_allocator/managed_allocator.hpp)
  add_baseline(subject_baseline ${CACHING_ALLOCATOR_BASELINE_DIR})
else()
  message(FATAL_ERROR "No caching_allocator/ of release 0.2.0 or later in '${CACHING_ALLOCATOR_BASELINE_DIR}': "
                      "correct CACHING_ALLOCATOR_BASELINE_DIR")
endif()

# Names no CUDA runtime: link CUDA::cudart_static or harness_runtime after it.
add_library(harness_subjects STATIC hardened.cpp single_lock.cpp
            $<TARGET_OBJECTS:subject_baseline> $<TARGET_OBJECTS:subject_cub> $<TARGET_OBJECTS:subject_cub_patched>)
target_link_libraries(harness_subjects PUBLIC ${header_only_engine})
# An object for each source, so that a program can bring its own hardened.cpp, as each of the proof's mutants does.
set_target_properties(harness_subjects PROPERTIES UNITY_BUILD OFF)

# Apart from the others, since cudaMallocAsync and RMM go past the harness's layer.
include(rmm.cmake)
add_library(harness_measured STATIC measured.cpp)
target_link_libraries(harness_measured PUBLIC harness_subjects harness_runtime PRIVATE subject_rmm)
