# A client's project. routes_test.sh copies it out of the checkout.
cmake_minimum_required(VERSION 3.25)
project(client LANGUAGES CXX)
include(adopt.cmake)

get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
if(CUDA IN_LIST languages OR CMAKE_BUILD_TYPE OR DEFINED BUILD_TESTING)
  message(FATAL_ERROR "caching_allocator changed its client's settings")
endif()

add_executable(client main.cpp)
target_link_libraries(client PRIVATE caching_allocator::caching_allocator)

if(CCCL_DIRS)
  add_library(overlay_client OBJECT overlay.cpp)
  target_include_directories(overlay_client SYSTEM PRIVATE ${CCCL_DIRS})
  if(CUB_FIRST)
    # Through a link, since a folder that is also a system folder keeps its late place.
    find_path(cub_dir cub/util_allocator.cuh PATHS ${CCCL_DIRS} NO_DEFAULT_PATH REQUIRED)
    file(CREATE_LINK ${cub_dir}/cub ${PROJECT_BINARY_DIR}/cub SYMBOLIC)
    target_include_directories(overlay_client PRIVATE ${PROJECT_BINARY_DIR})
  endif()
  target_link_libraries(overlay_client PRIVATE caching_allocator::cub_overlay)
  target_compile_definitions(overlay_client PRIVATE $<$<BOOL:${SUBDIRECTORY}>:CACHING_ALLOCATOR_COMPILED>)  # Quicker.
endif()
