# Writes OUTPUT_DIR/cub/util_allocator.cuh if the CUB in INCLUDE_DIR has the race, and always
# OUTPUT_DIR/cub_patch_status.hpp, so that the build goes on without cub-patched when there is nothing to patch.
file(REMOVE_RECURSE "${OUTPUT_DIR}/cub")
execute_process(COMMAND "${APPLY}" --check "${INCLUDE_DIR}" RESULT_VARIABLE status OUTPUT_QUIET ERROR_VARIABLE errors)
if(status STREQUAL "0")
  set(reason "the CUB in ${INCLUDE_DIR} is already fixed: use cub")
elseif(status STREQUAL "3")
  set(reason "patches/apply does not know the CUB in ${INCLUDE_DIR}")
else()
  execute_process(COMMAND "${APPLY}" --output "${OUTPUT_DIR}" "${INCLUDE_DIR}"
                  RESULT_VARIABLE status OUTPUT_QUIET ERROR_VARIABLE errors)
  if(NOT status STREQUAL "0" OR NOT EXISTS "${OUTPUT_DIR}/cub/util_allocator.cuh")
    string(STRIP "${errors}" errors)
    set(reason "patches/apply failed at build time (${status}): ${errors}")
  endif()
endif()
if(reason)
  message(STATUS "cub-patched is unavailable: ${reason}")
endif()
file(WRITE "${OUTPUT_DIR}/cub_patch_status.hpp"
     "#pragma once\ninline constexpr const char* kWhyCubIsNotPatched = R\"why(${reason})why\";\n")
