# Chooses the GPU architectures, unless CMAKE_CUDA_ARCHITECTURES or the CUDAARCHS environment variable does.
#
# PTX for the toolkit's oldest architecture runs on every GPU that the toolkit supports, and is one quick compilation.
# This machine's GPUs also get machine code, because a driver older than the toolkit refuses its PTX.
function(default_cuda_architectures result)
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-arch
                  OUTPUT_VARIABLE listed COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" supported "${listed}")
  list(SORT supported COMPARE NATURAL)
  list(GET supported 0 oldest)
  set(architectures ${oldest}-virtual)

  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE installed ERROR_QUIET TIMEOUT 20)
  string(REPLACE "." "" installed "${installed}")
  foreach(architecture IN LISTS supported)
    if(installed MATCHES "(^|\n)${architecture}\n")
      list(APPEND architectures ${architecture}-real)
    endif()
  endforeach()
  set(${result} "${architectures}" CACHE STRING "CUDA architectures")
endfunction()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  default_cuda_architectures(CMAKE_CUDA_ARCHITECTURES)
endif()
