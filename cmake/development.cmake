# Settings for the project's own programs and tests. Consumers of the headers never see them.
find_package(CUDAToolkit 12.0 REQUIRED)

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
include(${CMAKE_CURRENT_LIST_DIR}/architectures.cmake)
enable_language(CUDA)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Each new compiler brings new warnings, and they must not stop a user's build.
option(CACHING_ALLOCATOR_WARNINGS_AS_ERRORS "Stop at a warning, as CI does" OFF)
set(host_warnings -Wall -Wextra -Wconversion)
set(nvcc_warnings -Wno-deprecated-gpu-targets)
if(CACHING_ALLOCATOR_WARNINGS_AS_ERRORS)
  list(APPEND host_warnings -Werror)
  list(APPEND nvcc_warnings -Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${host_warnings}>"
                    "$<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:-Wno-deprecated-gpu-targets>")
include(${CMAKE_CURRENT_LIST_DIR}/sanitizers.cmake)

# What .ci/tidy.py reads.
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CUDA_USE_RESPONSE_FILE_FOR_INCLUDES OFF)
file(WRITE ${PROJECT_BINARY_DIR}/cuda-toolkit-root.txt "${CUDAToolkit_BIN_DIR}/..")

include(${CMAKE_CURRENT_LIST_DIR}/versions.cmake)
foreach(package fmt CLI11 nlohmann_json)
  find_package(${package} ${oldest_${package}} REQUIRED)
endforeach()
