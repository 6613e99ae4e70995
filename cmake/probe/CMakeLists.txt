# Writes to missing.txt those of the packages in WANTED that CMake cannot find, for scripts/build.sh to fetch.
cmake_minimum_required(VERSION 3.25)
project(probe LANGUAGES CXX)
include(../versions.cmake)

file(WRITE ${PROJECT_BINARY_DIR}/missing.txt "")
foreach(package IN LISTS WANTED)
  find_package(${package} ${oldest_${package}} CONFIG QUIET)
  if(NOT ${package}_FOUND)
    file(APPEND ${PROJECT_BINARY_DIR}/missing.txt "${package} ${oldest_${package}}\n")
  endif()
endforeach()
