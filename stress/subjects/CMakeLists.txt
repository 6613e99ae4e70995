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
     ${PROJECT_SOURCE_DIR}/patches/race/*)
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

# Names no CUDA runtime: link CUDA::cudart_static or harness_runtime after it.
add_library(harness_subjects STATIC hardened.cpp single_lock.cpp
            $<TARGET_OBJECTS:subject_cub> $<TARGET_OBJECTS:subject_cub_patched>)
target_link_libraries(harness_subjects PUBLIC caching_allocator)
