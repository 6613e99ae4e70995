# The portable tarball and the conda package take minutes to build, so tests/package/run checks those.
if(CACHING_ALLOCATOR_SANITIZER OR NOT CACHING_ALLOCATOR_INSTALL OR NOT CACHING_ALLOCATOR_BUILD_STRESS)
  return()
endif()
set(CACHING_ALLOCATOR_NEWEST_CMAKE ${CMAKE_COMMAND} CACHE FILEPATH "The CMake that must give no warning")

add_test(NAME package.tarball COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tarball_test.sh ${PROJECT_BINARY_DIR})
add_test(NAME package.silence COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/silence_test.sh ${CACHING_ALLOCATOR_NEWEST_CMAKE})

# The libraries are found where this build found them, however the tests were started.
cmake_path(GET CMAKE_COMMAND PARENT_PATH cmake_dir)
set(environment CXX=${CMAKE_CXX_COMPILER} CUDAToolkit_ROOT=${CUDAToolkit_BIN_DIR}/..)
foreach(package IN ITEMS fmt CLI11 nlohmann_json Catch2)
  list(APPEND environment ${package}_DIR=${${package}_DIR})
endforeach()
set_tests_properties(package.tarball package.silence PROPERTIES
  ENVIRONMENT "${environment}" ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${cmake_dir})

add_test(NAME package.recipe-version
         COMMAND grep -Fx "  version: ${PROJECT_VERSION}" ${PROJECT_SOURCE_DIR}/conda/recipe.yaml)
