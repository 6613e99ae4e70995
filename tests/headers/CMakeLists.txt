# Compile-only checks, to which the sanitizers add nothing.
if(CACHING_ALLOCATOR_SANITIZER)
  return()
endif()

# CI provides all three.
set(CACHING_ALLOCATOR_OLDEST_CUDA_INCLUDE_DIR "" CACHE PATH "Folder holding CUDA 12.0's headers, to check against")
set(CACHING_ALLOCATOR_NEWEST_CCCL_INCLUDE_DIR "" CACHE PATH "Folder holding CCCL 3.1 or later, to check against")
set(CACHING_ALLOCATOR_OTHER_COMPILERS "" CACHE STRING "Paths of more C++ compilers to check the headers with")

# What clients such as CMS's software ask for. The code that nvcc itself writes passes only the first list.
list(APPEND host_warnings -Wshadow -Wmissing-braces -Wnon-virtual-dtor -Woverloaded-virtual -Wsuggest-override
     -Wpointer-arith -Wwrite-strings -Wvla -Wformat=2 -Wimplicit-fallthrough -Wdouble-promotion -Wsign-conversion)
set(host_warnings_under_nvcc ${host_warnings})
list(APPEND host_warnings -Wpedantic -Wold-style-cast -Wcast-qual -Wcast-align -Wextra-semi -Wundef -Wfloat-equal
     -Wzero-as-null-pointer-constant -Wmissing-declarations -Wredundant-decls -Woverlength-strings)

find_path(toolkit_cub cub/util_allocator.cuh PATHS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl
          NO_DEFAULT_PATH NO_CACHE REQUIRED)
set(alpaka_double ${PROJECT_SOURCE_DIR}/tests/dropin/double)
set(toolkit_dirs ${toolkit_cub} ${CUDAToolkit_INCLUDE_DIRS} ${alpaka_double})
list(TRANSFORM toolkit_dirs PREPEND -isystem OUTPUT_VARIABLE toolkit_includes)
set(host_flags -std=c++17 -I${PROJECT_SOURCE_DIR} ${toolkit_includes} ${host_warnings})

# Each header compiles on its own, and twice over, even without the engine behind it. Adapters need other libraries;
# the overlay needs an include order.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     ${PROJECT_SOURCE_DIR}/caching_allocator/*.hpp)
list(FILTER headers EXCLUDE REGEX "^caching_allocator/(adapters|compat/overlay)/")
foreach(header IN LISTS headers)
  add_test(NAME headers.alone.${header}
    COMMAND ${CMAKE_CXX_COMPILER} ${host_flags} -DCACHING_ALLOCATOR_COMPILED -fsyntax-only
            -include ${header} -include ${header} -xc++ /dev/null)
endforeach()

# Compiled once, no public header may need the engine.
add_test(NAME headers.compiled-once
  COMMAND ${CMAKE_CXX_COMPILER} -I${PROJECT_SOURCE_DIR}/caching_allocator/compat/overlay ${host_flags}
          -DCACHING_ALLOCATOR_COMPILED -H -fsyntax-only ${CMAKE_CURRENT_SOURCE_DIR}/everything.cpp)
set_tests_properties(headers.compiled-once PROPERTIES FAIL_REGULAR_EXPRESSION "detail/(pool|cache|upstream|debug)/")

# With no folder of CUDA's, as for alpaka's other back ends.
add_test(NAME headers.alpaka-without-cuda
  COMMAND ${CMAKE_CXX_COMPILER} -std=c++17 -I${PROJECT_SOURCE_DIR} -isystem${alpaka_double} ${host_warnings}
          -fsyntax-only ${CMAKE_CURRENT_SOURCE_DIR}/alpaka_without_cuda.cpp)

# As a release is built, because some of GCC's warnings come only from its optimiser. The other tests keep assertions.
function(add_client_test name compiler)
  add_test(NAME headers.client.${name}
    COMMAND ${compiler} ${ARGN} -O2 -DNDEBUG -c ${CMAKE_CURRENT_SOURCE_DIR}/client.cpp -o client-${name}.o)
endfunction()

# The whole interface, against the include folders given.
function(add_syntax_test name compiler standard)
  list(TRANSFORM ARGN PREPEND -isystem OUTPUT_VARIABLE includes)
  add_test(NAME headers.${name}.c++${standard}
    COMMAND ${compiler} -std=c++${standard} -I${PROJECT_SOURCE_DIR}/caching_allocator/compat/overlay
            -I${PROJECT_SOURCE_DIR} ${includes} -isystem${alpaka_double} ${host_warnings} -fsyntax-only
            ${CMAKE_CURRENT_SOURCE_DIR}/everything.cpp)
endfunction()

# Runs a script of this folder, in the environment that compile.sh describes.
function(add_script_test name compiler script)
  add_test(NAME headers.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  string(JOIN " " flags ${toolkit_includes} ${host_warnings})
  string(JOIN " " nvcc_flags ${nvcc_warnings})
  cmake_path(GET CMAKE_COMMAND PARENT_PATH cmake_dir)
  set_tests_properties(headers.${name} PROPERTIES
    ENVIRONMENT "CXX=${compiler};NVCC=${CUDAToolkit_NVCC_EXECUTABLE};HOST_FLAGS=${flags};NVCC_FLAGS=${nvcc_flags}"
    ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${cmake_dir})
endfunction()

foreach(name IN ITEMS g++ clang++)
  find_program(path_of_${name} ${name} NO_CACHE)
  if(path_of_${name})
    add_client_test(${name} ${path_of_${name}} ${host_flags})
    add_script_test(clients.${name} ${path_of_${name}} clients_test.sh host)
    add_script_test(old-standard.${name} ${path_of_${name}} old_standard_test.sh host)
  else()
    add_test(NAME headers.client.${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: ${name} is not installed")
    set_tests_properties(headers.client.${name} PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  endif()
endforeach()
foreach(compiler IN LISTS CACHING_ALLOCATOR_OTHER_COMPILERS)
  execute_process(COMMAND ${compiler} -dumpversion OUTPUT_VARIABLE version OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX REPLACE ".*[-/]" "" name ${compiler})
  add_client_test(${name}-${version} ${compiler} ${host_flags})
  add_syntax_test(${name}-${version} ${compiler} 20 ${toolkit_dirs})
endforeach()

list(JOIN host_warnings_under_nvcc , joined_warnings)
# nvcc's host stage checks only syntax, since the tests above optimise the same client with each host compiler.
add_client_test(nvcc ${CUDAToolkit_NVCC_EXECUTABLE} -x cu -std=c++17 -I${PROJECT_SOURCE_DIR} ${nvcc_warnings}
                -Xcompiler -fsyntax-only,${joined_warnings})
block()
  set(host_warnings ${host_warnings_under_nvcc})
  add_script_test(clients.nvcc ${CMAKE_CXX_COMPILER} clients_test.sh device)
endblock()
add_script_test(old-standard.nvcc ${CMAKE_CXX_COMPILER} old_standard_test.sh device)

foreach(standard IN ITEMS 17 20)
  add_syntax_test(cuda-${CUDAToolkit_VERSION_MAJOR}.${CUDAToolkit_VERSION_MINOR} ${CMAKE_CXX_COMPILER} ${standard}
                  ${toolkit_dirs})
  if(CACHING_ALLOCATOR_OLDEST_CUDA_INCLUDE_DIR)
    add_syntax_test(oldest-cuda ${CMAKE_CXX_COMPILER} ${standard} ${CACHING_ALLOCATOR_OLDEST_CUDA_INCLUDE_DIR})
  endif()
endforeach()
if(CACHING_ALLOCATOR_NEWEST_CCCL_INCLUDE_DIR)
  add_syntax_test(newest-cccl ${CMAKE_CXX_COMPILER} 17 ${CACHING_ALLOCATOR_NEWEST_CCCL_INCLUDE_DIR}
                  ${CUDAToolkit_INCLUDE_DIRS})
  add_test(NAME headers.newest-cccl.make-buffer
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++17 -I${CACHING_ALLOCATOR_NEWEST_CCCL_INCLUDE_DIR}
            -I${PROJECT_SOURCE_DIR} -ptx ${CMAKE_CURRENT_SOURCE_DIR}/make_buffer.cu -o make_buffer.ptx)
endif()

# The overlay on each CUB at hand. patches/check-versions links more into cub-releases, and runs them by their label.
function(add_overlay_test release folder)
  if(folder)
    add_script_test(overlay.${release} ${CMAKE_CXX_COMPILER} overlay_test.sh ${folder})
    set_tests_properties(headers.overlay.${release} PROPERTIES LABELS cub-${release})
  endif()
endfunction()

add_overlay_test(toolkit ${toolkit_cub})
add_overlay_test(oldest-cuda "${CACHING_ALLOCATOR_OLDEST_CUDA_INCLUDE_DIR}")
file(GLOB releases CONFIGURE_DEPENDS ${PROJECT_BINARY_DIR}/cub-releases/*)
foreach(folder IN LISTS releases)
  cmake_path(GET folder FILENAME release)
  add_overlay_test(${release} ${folder})
endforeach()

add_script_test(light ${CMAKE_CXX_COMPILER} light_test.sh)
add_script_test(namespace ${CMAKE_CXX_COMPILER} namespace_test.sh)
add_script_test(version ${CMAKE_CXX_COMPILER} version_test.sh
                ${PROJECT_VERSION_MAJOR} ${PROJECT_VERSION_MINOR} ${PROJECT_VERSION_PATCH})
foreach(package IN ITEMS fmt CLI11 nlohmann_json Catch2)
  list(APPEND package_dirs -D${package}_DIR=${${package}_DIR})
endforeach()
add_script_test(warnings ${CMAKE_CXX_COMPILER} warnings_test.sh -G ${CMAKE_GENERATOR} ${package_dirs}
                -DCUDAToolkit_ROOT=${CUDAToolkit_BIN_DIR}/..)
