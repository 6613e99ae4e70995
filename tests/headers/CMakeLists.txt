# Compile-only checks, to which the sanitizers add nothing.
if(CACHING_ALLOCATOR_SANITIZER)
  return()
endif()

# Each header compiles on its own, and twice over. Adapters need other libraries; the overlay needs an include order.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     ${PROJECT_SOURCE_DIR}/caching_allocator/*.hpp)
list(FILTER headers EXCLUDE REGEX "^caching_allocator/(adapters|compat/overlay)/")

set(warnings -Wall -Wextra -Wconversion -Werror)
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE toolkit_includes)
set(host_flags -std=c++17 -I${PROJECT_SOURCE_DIR} ${toolkit_includes} ${warnings})

foreach(header IN LISTS headers)
  add_test(NAME headers.alone.${header}
    COMMAND ${CMAKE_CXX_COMPILER} ${host_flags} -fsyntax-only -include ${header} -include ${header} -xc++ /dev/null)
endforeach()

# Optimised, because some of GCC's warnings come only from its optimiser.
function(add_client_test compiler)
  find_program(path NAMES ${compiler} NO_CACHE)
  if(path)
    add_test(NAME headers.client.${compiler}
      COMMAND ${path} ${ARGN} -O2 -c ${CMAKE_CURRENT_SOURCE_DIR}/client.cpp -o client-${compiler}.o)
  else()
    add_test(NAME headers.client.${compiler} COMMAND ${CMAKE_COMMAND} -E echo "skipped: ${compiler} is not installed")
    set_tests_properties(headers.client.${compiler} PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  endif()
endfunction()

add_client_test(g++ ${host_flags})
add_client_test(clang++ ${host_flags})
list(JOIN warnings , host_warnings)
list(APPEND CMAKE_PROGRAM_PATH ${CUDAToolkit_BIN_DIR})
add_client_test(nvcc -x cu -std=c++17 -I${PROJECT_SOURCE_DIR} -Wno-deprecated-gpu-targets -Werror all-warnings
                -Xcompiler ${host_warnings})

# The whole interface against each toolkit and standard. CI provides the oldest toolkit's headers.
set(CACHING_ALLOCATOR_OLDEST_CUDA_INCLUDE_DIR "" CACHE PATH "Folder holding CUDA 12.0's headers, to check against")
set(CACHING_ALLOCATOR_NEWEST_CCCL_INCLUDE_DIR "" CACHE PATH "Folder holding CCCL 3.1 or later, to check against")

function(add_syntax_test name standard)
  list(TRANSFORM ARGN PREPEND -isystem OUTPUT_VARIABLE includes)
  add_test(NAME headers.${name}.c++${standard}
    COMMAND ${CMAKE_CXX_COMPILER} -std=c++${standard} -I${PROJECT_SOURCE_DIR}/caching_allocator/compat/overlay
            -I${PROJECT_SOURCE_DIR} ${includes} ${warnings} -fsyntax-only ${CMAKE_CURRENT_SOURCE_DIR}/everything.cpp)
endfunction()

list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl_dirs)
foreach(standard IN ITEMS 17 20)
  add_syntax_test(cuda-${CUDAToolkit_VERSION_MAJOR}.${CUDAToolkit_VERSION_MINOR} ${standard}
                  ${cccl_dirs} ${CUDAToolkit_INCLUDE_DIRS})
  if(CACHING_ALLOCATOR_OLDEST_CUDA_INCLUDE_DIR)
    add_syntax_test(oldest-cuda ${standard} ${CACHING_ALLOCATOR_OLDEST_CUDA_INCLUDE_DIR})
  endif()
endforeach()
if(CACHING_ALLOCATOR_NEWEST_CCCL_INCLUDE_DIR)
  add_syntax_test(newest-cccl 17 ${CACHING_ALLOCATOR_NEWEST_CCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
endif()
