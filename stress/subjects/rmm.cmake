# Defines the object library subject_rmm, with RMM if CMAKE_PREFIX_PATH leads to it. RMM's own package file is of no
# use here: it stops any CMake older than 4.0, and it would put RMM's copy of CUB in the place of the toolkit's.
option(CACHING_ALLOCATOR_WITH_RMM "Measure RMM's pool and arena too, if RMM is found" ON)
set(oldest_rmm 26.10)

find_path(RMM_INCLUDE_DIR rmm/version_config.hpp)
find_library(RMM_LIBRARY rmm PATH_SUFFIXES lib64)
find_path(RAPIDS_LOGGER_INCLUDE_DIR rapids_logger/logger.hpp)
find_library(RAPIDS_LOGGER_LIBRARY rapids_logger PATH_SUFFIXES lib64)

set(why_no_rmm "")
if(NOT CACHING_ALLOCATOR_WITH_RMM)
  set(why_no_rmm "the build has CACHING_ALLOCATOR_WITH_RMM off")
elseif(NOT (RMM_INCLUDE_DIR AND RMM_LIBRARY AND RAPIDS_LOGGER_INCLUDE_DIR AND RAPIDS_LOGGER_LIBRARY))
  set(why_no_rmm "the build did not find librmm and rapids_logger through CMAKE_PREFIX_PATH")
else()
  file(READ ${RMM_INCLUDE_DIR}/rmm/version_config.hpp text)
  string(REGEX MATCH "RMM_VERSION_MAJOR ([0-9]+).*RMM_VERSION_MINOR ([0-9]+)" _ "${text}")
  set(rmm_version ${CMAKE_MATCH_1}.${CMAKE_MATCH_2})
  if(rmm_version VERSION_LESS oldest_rmm)
    set(why_no_rmm "the build found RMM ${rmm_version}, and needs ${oldest_rmm} or later")
  endif()
endif()

add_library(subject_rmm OBJECT rmm.cpp)
target_link_libraries(subject_rmm PRIVATE caching_allocator)
if(why_no_rmm)
  target_compile_definitions(subject_rmm PRIVATE SUBJECT_RMM_MISSING="${why_no_rmm}")
  return()
endif()

message(STATUS "Found RMM ${rmm_version}: ${RMM_LIBRARY}")
target_include_directories(subject_rmm SYSTEM BEFORE PRIVATE
  ${RMM_INCLUDE_DIR}/rapids ${RMM_INCLUDE_DIR} ${RAPIDS_LOGGER_INCLUDE_DIR})
# librmm has a private copy of the CUDA runtime, whose calls go past the harness. Both copies use the device's primary
# context, so they share streams and events, but only on the cuda runtime.
target_link_libraries(subject_rmm PUBLIC ${RMM_LIBRARY} ${RAPIDS_LOGGER_LIBRARY} ${CMAKE_DL_LIBS})
