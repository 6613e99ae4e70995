add_subdirectory(common)
add_subdirectory(subjects)
add_subdirectory(harness)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/bench/CMakeLists.txt)
  add_subdirectory(bench)
endif()
