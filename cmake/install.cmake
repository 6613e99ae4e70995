# What `cmake --install` and `cpack` deliver. Every path is relative, so the result can be moved.
include(CMakePackageConfigHelpers)
set(data_dir ${CMAKE_INSTALL_DATADIR}/caching_allocator)

install(DIRECTORY caching_allocator DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}
        FILES_MATCHING PATTERN *.hpp PATTERN *.cuh PATTERN *.cpp PATTERN pytorch EXCLUDE)

# Made again while installing, so that installing the headers needs no build step.
set(single_header_dir ${PROJECT_BINARY_DIR}/single_header)
install(CODE "execute_process(COMMAND [[${CMAKE_COMMAND}]] [[-DOUTPUT=${single_header_dir}/caching_allocator.hpp]]
                              -P [[${CMAKE_CURRENT_LIST_DIR}/single_header.cmake]] COMMAND_ERROR_IS_FATAL ANY)")
install(FILES ${single_header_dir}/caching_allocator.hpp DESTINATION ${data_dir}/single_header)

set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/caching_allocator)
install(TARGETS caching_allocator caching_allocator_cub_overlay EXPORT caching_allocator-targets)
install(EXPORT caching_allocator-targets NAMESPACE caching_allocator:: DESTINATION ${package_dir})
write_basic_package_version_file(caching_allocator-config-version.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES cmake/caching_allocator-config.cmake cmake/compiled.cmake cmake/dependencies.cmake
              cmake/public_names.cmake ${PROJECT_BINARY_DIR}/caching_allocator-config-version.cmake
        DESTINATION ${package_dir})

# A package for other machines must not name the folders of this machine's toolkit.
set(CACHING_ALLOCATOR_PKG_CONFIG_CUDA "" CACHE STRING
    "The CUDA include folder and library folder that the pkg-config file names (default: this build's)")
if(CACHING_ALLOCATOR_PKG_CONFIG_CUDA MATCHES "^([^;]+);([^;]+)$")
  set(cuda_include_dir ${CMAKE_MATCH_1})
  set(cuda_library_dir ${CMAKE_MATCH_2})
elseif(CACHING_ALLOCATOR_PKG_CONFIG_CUDA)
  message(FATAL_ERROR "CACHING_ALLOCATOR_PKG_CONFIG_CUDA needs two folders, as in 'INCLUDE_DIR;LIBRARY_DIR'")
else()
  find_path(cuda_include_dir cuda_runtime_api.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CACHING_ALLOCATOR_CUDA_INCLUDE_DIR}
            NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH NO_CACHE)
  find_library(cuda_library cudart_static HINTS ${CUDAToolkit_LIBRARY_DIR} ${cuda_include_dir}/..
               PATH_SUFFIXES lib64 lib NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH NO_CACHE)
  cmake_path(GET cuda_library PARENT_PATH cuda_library_dir)
endif()
file(RELATIVE_PATH pc_to_includes ${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/caching_allocator.pc.in caching_allocator.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/caching_allocator.pc DESTINATION ${CMAKE_INSTALL_DATADIR}/pkgconfig)

# A project that ships our headers beside its own needs only our licence. CMAKE_INSTALL_DOCDIR is that project's.
if(NOT PROJECT_IS_TOP_LEVEL)
  install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/caching_allocator)
  return()
endif()

if(TARGET allocator-stress)
  install(TARGETS allocator-stress)
endif()
if(TARGET allocator-bench)
  install(TARGETS allocator-bench)
endif()

install(PROGRAMS patches/apply DESTINATION ${data_dir}/patches)
install(DIRECTORY patches DESTINATION ${data_dir}
        FILES_MATCHING PATTERN *.awk PATTERN *.md PATTERN *.patch PATTERN *.txt)
set(farm_scripts stress/farm/health-check stress/farm/test-nodes.sbatch)
install(PROGRAMS ${farm_scripts} DESTINATION ${data_dir}/farm)

# The manual keeps the repository's layout, with the files that it links to, so that its links work.
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})
foreach(path IN ITEMS README.md CHANGELOG.md CONTRIBUTING.md LICENSE ${farm_scripts}
                      tests/bench/samples/report-v1.json tests/bench/samples/report-v1-tails.json
                      tests/stress/report_v1.json tests/stress/report_v2.json)
  cmake_path(SET target NORMALIZE ${CMAKE_INSTALL_DOCDIR}/${path})
  cmake_path(GET target PARENT_PATH folder)
  install(FILES ${path} DESTINATION ${folder})
endforeach()

set(CPACK_GENERATOR TGZ)
set(CPACK_STRIP_FILES ON)
set(CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/[.]git/;/build/")
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
