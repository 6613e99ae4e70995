# Uses the exported libraries, and never names caching_allocator itself.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)
find_package(exporter REQUIRED)
enable_testing()

foreach(library IN ITEMS STATIC_PUBLIC STATIC_PRIVATE SHARED_PUBLIC SHARED_PRIVATE)
  add_executable(${library} main.cpp)
  target_link_libraries(${library} PRIVATE exporter::${library})
  if(library MATCHES PUBLIC)
    target_compile_definitions(${library} PRIVATE SEES_THE_ALLOCATOR)
  endif()
  add_test(NAME ${library} COMMAND ${library})
endforeach()

# The header-only targets. The definition spares these two the engine's compilation.
add_library(headers OBJECT ../library.cpp)
target_link_libraries(headers PRIVATE exporter::with_caching_allocator)
add_library(overlay OBJECT ../../client/overlay.cpp)
target_include_directories(overlay SYSTEM PRIVATE ${CCCL_DIRS})
target_link_libraries(overlay PRIVATE exporter::with_cub_overlay)
set_target_properties(headers overlay PROPERTIES COMPILE_DEFINITIONS CACHING_ALLOCATOR_COMPILED)
