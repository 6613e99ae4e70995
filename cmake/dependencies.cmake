# Finds CUDA::toolkit, CUDA::cudart, CUDA::cudart_static and Threads::Threads, for the build and the installed package.
if(NOT CMAKE_CXX_COMPILER_LOADED AND NOT (CMAKE_C_COMPILER_LOADED AND CMAKE_CUDA_COMPILER_LOADED))
  enable_language(CXX)  # FindThreads refuses a project of CUDA alone, and one of C alone cannot compile the engine.
endif()
find_package(Threads QUIET)
find_package(CUDAToolkit 12.0 QUIET)

# CMake's module locates a toolkit by its nvcc, which a client that only calls the runtime need not have.
if(NOT TARGET CUDA::toolkit AND NOT CUDAToolkit_VERSION)
  find_path(CACHING_ALLOCATOR_CUDA_INCLUDE_DIR cuda_runtime_api.h
    HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda
    PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
  if(CACHING_ALLOCATOR_CUDA_INCLUDE_DIR)
    add_library(CUDA::toolkit INTERFACE IMPORTED)
    target_include_directories(CUDA::toolkit INTERFACE ${CACHING_ALLOCATOR_CUDA_INCLUDE_DIR})
    target_link_directories(CUDA::toolkit INTERFACE
      ${CACHING_ALLOCATOR_CUDA_INCLUDE_DIR}/../lib64 ${CACHING_ALLOCATOR_CUDA_INCLUDE_DIR}/../lib)
    add_library(CUDA::cudart INTERFACE IMPORTED)
    target_link_libraries(CUDA::cudart INTERFACE CUDA::toolkit cudart)
    add_library(CUDA::cudart_static INTERFACE IMPORTED)
    target_link_libraries(CUDA::cudart_static INTERFACE CUDA::toolkit cudart_static ${CMAKE_DL_LIBS} rt)
  endif()
endif()

set(caching_allocator_missing "")
if(NOT TARGET CUDA::toolkit)
  set(caching_allocator_missing "The CUDA runtime, 12.0 or later, was not found: set CUDAToolkit_ROOT")
elseif(NOT TARGET Threads::Threads)
  set(caching_allocator_missing "The system's thread library was not found")
endif()
