# The Python package caching_allocator_torch. Its library is built against the PyTorch of Python_EXECUTABLE.

# Sets torch_dir and torch_version, and torch_problem if that PyTorch is missing or will not do.
function(caching_allocator_find_pytorch)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/find_pytorch.py)
  set(found "")
  if(Python_FOUND)
    execute_process(COMMAND ${Python_EXECUTABLE} ${script} OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()
  if(SKBUILD AND NOT found)
    # pip builds with the user's interpreter, and hides its packages through the environment, which -E ignores.
    # A PyTorch of the build's own would not be the one that the library must run with.
    execute_process(COMMAND ${Python_EXECUTABLE} -E ${script} OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()

  if(NOT found MATCHES "^(.+);(.+);(.+)$")
    set(torch_problem "CACHING_ALLOCATOR_BUILD_PYTORCH needs PyTorch. Set Python_EXECUTABLE to a Python that has it.")
    if(SKBUILD)
      string(CONCAT torch_problem "PyTorch was not found. Install it first. If it is installed, this build is isolated "
        "from it, so run:\n  pip install scikit-build-core\n  pip install --no-build-isolation CHECKOUT_OR_GIT_URL\n")
    endif()
    return(PROPAGATE torch_problem)
  endif()
  set(torch_dir ${CMAKE_MATCH_1})
  set(torch_version ${CMAKE_MATCH_2})
  set(torch_cuda ${CMAKE_MATCH_3})

  set(torch_problem "")
  if(torch_version VERSION_LESS 2.11)
    set(torch_problem "The adapter needs PyTorch 2.11, but ${torch_dir} is ${torch_version}.")
  elseif(torch_cuda STREQUAL None)
    set(torch_problem "The adapter needs a PyTorch that was built for CUDA, but ${torch_dir} is ${torch_version}.")
  elseif(NOT torch_cuda MATCHES "^${CUDAToolkit_VERSION_MAJOR}[.]")
    string(CONCAT torch_problem "PyTorch ${torch_version} was built for CUDA ${torch_cuda}, but the toolkit is "
      "'${CUDAToolkit_VERSION}'. Set CUDAToolkit_ROOT to one of the same major version, with its nvcc.")
  endif()
  return(PROPAGATE torch_problem torch_dir torch_version Python_EXECUTABLE)
endfunction()

caching_allocator_find_pytorch()
# With the tools, the adapter is on by default, and they must build without PyTorch.
if(torch_problem AND CACHING_ALLOCATOR_BUILD_STRESS)
  message(STATUS "Leaving out the PyTorch adapter. ${torch_problem}")
  return()
elseif(torch_problem)
  message(FATAL_ERROR "${torch_problem}")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${torch_dir}/version.py)

# The package imports PyTorch first, so our library gets PyTorch's copies of these, and needs no search path.
add_library(caching_allocator_pytorch_libraries INTERFACE)
target_include_directories(caching_allocator_pytorch_libraries SYSTEM INTERFACE ${torch_dir}/include)
target_link_libraries(caching_allocator_pytorch_libraries INTERFACE
  ${torch_dir}/lib/libc10_cuda.so ${torch_dir}/lib/libc10.so CUDA::cudart)

set(pytorch_sources ${PROJECT_SOURCE_DIR}/caching_allocator/adapters/pytorch)
set(pytorch_package ${PROJECT_BINARY_DIR}/pytorch/caching_allocator_torch)
add_library(caching_allocator_torch MODULE ${pytorch_sources}/extension.cpp)
target_link_libraries(caching_allocator_torch PRIVATE caching_allocator::compiled caching_allocator_pytorch_libraries)
target_link_options(caching_allocator_torch PRIVATE LINKER:-z,defs)
set_target_properties(caching_allocator_torch PROPERTIES CXX_VISIBILITY_PRESET hidden CUDA_RUNTIME_LIBRARY Shared
  SKIP_BUILD_RPATH ON LIBRARY_OUTPUT_DIRECTORY ${pytorch_package})
configure_file(${pytorch_sources}/caching_allocator_torch.py ${pytorch_package}/__init__.py COPYONLY)
file(CONFIGURE OUTPUT ${pytorch_package}/torch_version.txt CONTENT "${torch_version}\n")
# An installed PyTorch's headers may be older than our objects.
set_source_files_properties(${pytorch_sources}/extension.cpp PROPERTIES
  OBJECT_DEPENDS ${pytorch_package}/torch_version.txt SKIP_UNITY_BUILD_INCLUSION ON)

if(SKBUILD OR CACHING_ALLOCATOR_INSTALL)
  set(destination ${CMAKE_INSTALL_LIBDIR}/caching_allocator/caching_allocator_torch)
  if(SKBUILD)
    set(destination caching_allocator_torch)
  endif()
  install(TARGETS caching_allocator_torch DESTINATION ${destination})
  install(FILES ${pytorch_package}/__init__.py ${pytorch_package}/torch_version.txt DESTINATION ${destination})
endif()
