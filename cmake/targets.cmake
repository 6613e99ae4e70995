# The header-only targets that clients link, and the single header.
include(${CMAKE_CURRENT_LIST_DIR}/public_names.cmake)

add_library(caching_allocator INTERFACE)
caching_allocator_publish(caching_allocator caching_allocator)
target_compile_features(caching_allocator INTERFACE cxx_std_17)
target_include_directories(caching_allocator INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(caching_allocator INTERFACE CUDA::toolkit Threads::Threads)

# A client gets the runtime that its CUDA_RUNTIME_LIBRARY names (Static by default, Shared or None), as CUDA sources do.
set(choice $<UPPER_CASE:$<TARGET_PROPERTY:CUDA_RUNTIME_LIBRARY>>)
set(runtime $<$<NOT:$<STREQUAL:${choice},NONE>>:$<IF:$<STREQUAL:${choice},SHARED>,CUDA::cudart,CUDA::cudart_static>>)
if(PROJECT_IS_TOP_LEVEL)
  # Our own programs place the runtime themselves, behind the harness.
  set(runtime $<INSTALL_INTERFACE:${runtime}>)
endif()
target_link_libraries(caching_allocator INTERFACE ${runtime})

set(overlay caching_allocator/compat/overlay)
add_library(caching_allocator_cub_overlay INTERFACE)
caching_allocator_publish(caching_allocator_cub_overlay cub_overlay)
set(installed_overlay ${CMAKE_INSTALL_INCLUDEDIR}/${overlay})
if(NOT IS_ABSOLUTE ${installed_overlay})
  set(installed_overlay $<INSTALL_PREFIX>/${installed_overlay})
endif()
set(overlay_dir $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/${overlay}>$<INSTALL_INTERFACE:${installed_overlay}>)
target_include_directories(caching_allocator_cub_overlay INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/${overlay}> $<INSTALL_INTERFACE:${installed_overlay}>)
# GCC ignores a precompiled header that follows a forced include, so the C++ sources that have one go unchecked.
set(precompiles $<BOOL:$<TARGET_PROPERTY:PRECOMPILE_HEADERS>$<TARGET_PROPERTY:PRECOMPILE_HEADERS_REUSE_FROM>>)
set(checks_order $<OR:$<COMPILE_LANGUAGE:CUDA>,$<AND:$<COMPILE_LANGUAGE:CXX>,$<NOT:${precompiles}>>>)
target_compile_options(caching_allocator_cub_overlay INTERFACE
  "$<${checks_order}:SHELL:-include \"${overlay_dir}/check_order.hpp\">")
target_link_libraries(caching_allocator_cub_overlay INTERFACE caching_allocator)
# As a system folder it would be searched after the toolkit's.
set_target_properties(caching_allocator_cub_overlay PROPERTIES EXPORT_NAME cub_overlay EXPORT_NO_SYSTEM ON)

if(PROJECT_IS_TOP_LEVEL)
  file(GLOB_RECURSE shipped_headers CONFIGURE_DEPENDS caching_allocator/*.hpp)
  set(single_header ${PROJECT_BINARY_DIR}/share/caching_allocator/single_header/caching_allocator.hpp)
  add_custom_command(OUTPUT ${single_header}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${single_header} -P ${CMAKE_CURRENT_LIST_DIR}/single_header.cmake
    DEPENDS ${shipped_headers} ${CMAKE_CURRENT_LIST_DIR}/single_header.cmake CMakeLists.txt LICENSE
    COMMENT "Joining the headers" VERBATIM)
  add_custom_target(single-header ALL DEPENDS ${single_header})
endif()
