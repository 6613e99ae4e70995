# PyTorch itself with the adapter: on the simulator, and on a GPU if there is one.
set(lacks_pytest 1)
if(TARGET caching_allocator_torch)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import pytest" RESULT_VARIABLE lacks_pytest ERROR_QUIET)
endif()
if(lacks_pytest)
  if(NOT CACHING_ALLOCATOR_SANITIZER)
    add_test(NAME pytorch COMMAND ${CMAKE_COMMAND} -E echo "skipped: it needs PyTorch and pytest")
    set_tests_properties(pytorch PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  endif()
  return()
endif()

# By its file, to leave out the linker's --wrap: this library defines the runtime's functions instead.
add_library(simulated_cuda MODULE simulated_cuda.cpp)
set_target_properties(harness_runtime PROPERTIES POSITION_INDEPENDENT_CODE ON)
add_dependencies(simulated_cuda harness_runtime)
target_include_directories(simulated_cuda PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(simulated_cuda PRIVATE $<TARGET_FILE:harness_runtime> fmt::fmt CUDA::cudart ${CMAKE_DL_LIBS})
target_link_options(simulated_cuda PRIVATE LINKER:-soname,libcuda.so.1 LINKER:-z,defs)
set_target_properties(simulated_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Shared UNITY_BUILD OFF)

add_library(allocator_probe MODULE allocator_probe.cpp)
target_link_libraries(allocator_probe PRIVATE caching_allocator_pytorch_libraries)
set_target_properties(allocator_probe PROPERTIES CUDA_RUNTIME_LIBRARY Shared UNITY_BUILD OFF SKIP_BUILD_RPATH ON
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/pytorch)

set(pytest ${Python_EXECUTABLE} -m pytest -p no:cacheprovider -q ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME pytorch.simulated COMMAND ${pytest})
add_test(NAME pytorch.cuda.calls COMMAND ${pytest} -m "not whole_gpu" -k "not models_test")
add_test(NAME pytorch.cuda.models COMMAND ${pytest} -m "not whole_gpu" -k models_test)
add_test(NAME pytorch.cuda.whole-gpu COMMAND ${pytest} -m whole_gpu)
set(gpu_runs pytorch.cuda.calls pytorch.cuda.models pytorch.cuda.whole-gpu)
# Python may keep the modules that it compiles. Without them, each import of PyTorch takes three times as long.
set(environment PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/pytorch PYTHONDONTWRITEBYTECODE=unset:)
set_tests_properties(pytorch.simulated ${gpu_runs} PROPERTIES TIMEOUT 1800 ENVIRONMENT_MODIFICATION "${environment}")
set_tests_properties(pytorch.simulated PROPERTIES LABELS simulated ENVIRONMENT LD_PRELOAD=$<TARGET_FILE:simulated_cuda>)
# Where NVML loads, PyTorch asks it about the real GPUs. An empty file of its name stops that.
file(CONFIGURE OUTPUT no_nvml/libnvidia-ml.so.1 CONTENT "")
set_property(TEST pytorch.simulated APPEND PROPERTY ENVIRONMENT_MODIFICATION
  LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/no_nvml)
set_tests_properties(${gpu_runs} PROPERTIES LABELS gpu SKIP_RETURN_CODE 77)
set_tests_properties(pytorch.cuda.whole-gpu PROPERTIES RUN_SERIAL ON)
