add_library(nvtx_printer MODULE printer.cpp)
target_link_libraries(nvtx_printer PRIVATE CUDA::toolkit)

# That test case adds an NvtxObserver, and its first block is one of 512 bytes for a request of 300.
add_test(NAME nvtx.marks COMMAND allocator-tests --runtime simulated "An observer sees each allocate and free*")
set(place "0x[0-9a-f]+, device 0")
set(marks "")
foreach(memory IN ITEMS device pinned)
  set(start "caching_allocator: ${memory}")
  string(APPEND marks "${start} reserve ${place}: 512\n${start} allocate ${place}: 300\n${start} free ${place}: 300\n"
                      ".*${start} release ${place}: 512\n.*")
endforeach()
set_tests_properties(nvtx.marks PROPERTIES
  LABELS simulated
  ENVIRONMENT NVTX_INJECTION64_PATH=$<TARGET_FILE:nvtx_printer>
  PASS_REGULAR_EXPRESSION "${marks}All tests passed")
