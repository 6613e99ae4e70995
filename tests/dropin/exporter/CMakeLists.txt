# Libraries that link each of our targets in each way, and export themselves. routes_test.sh copies this project out.
cmake_minimum_required(VERSION 3.25)
project(exporter LANGUAGES CXX)
include(GNUInstallDirs)  # Our subdirectory then inherits folders that are named after this project.
include(../client/adopt.cmake)

foreach(type IN ITEMS STATIC SHARED)
  foreach(scope IN ITEMS PUBLIC PRIVATE)
    add_library(${type}_${scope} ${type} library.cpp)
    target_link_libraries(${type}_${scope} ${scope} caching_allocator::compiled)
    install(TARGETS ${type}_${scope} EXPORT exporter-targets)
  endforeach()
endforeach()
foreach(target IN ITEMS caching_allocator cub_overlay)
  add_library(with_${target} INTERFACE)
  target_link_libraries(with_${target} INTERFACE caching_allocator::${target})
  install(TARGETS with_${target} EXPORT exporter-targets)
endforeach()

export(EXPORT exporter-targets NAMESPACE exporter::)
install(EXPORT exporter-targets NAMESPACE exporter:: DESTINATION lib/cmake/exporter)
configure_file(exporter-config.cmake.in exporter-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/exporter-config.cmake DESTINATION lib/cmake/exporter)
