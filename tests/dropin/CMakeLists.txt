# The allocators have their own runs under the sanitizers. What is here is mostly compiling, so it is not optimised.
if(CACHING_ALLOCATOR_SANITIZER)
  return()
endif()
set(CMAKE_CXX_FLAGS_RELEASE "")
set(CMAKE_CUDA_FLAGS_RELEASE "")

# CUDA 13 moved CUB, Thrust and libcu++ to a folder that only nvcc knows.
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl_dirs)

add_executable(dropin-tests adapter_contexts_test.cpp adapter_no_stream_test.cpp adapters_test.cpp
               alpaka_monitor_test.cpp alpaka_test.cpp notcub_test.cpp options_test.cpp)
target_include_directories(dropin-tests SYSTEM PRIVATE ${cccl_dirs} double)
target_link_libraries(dropin-tests PRIVATE caching_allocator::compiled test_main)
add_runtime_tests(dropin-tests)

list(TRANSFORM CUDAToolkit_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE cuda_includes)
add_test(NAME dropin.pinned-destructors
         COMMAND ${CMAKE_CXX_COMPILER} -std=c++17 -fsyntax-only -DCACHING_ALLOCATOR_COMPILED -DWITH_DESTRUCTOR
                 -I${PROJECT_SOURCE_DIR} ${cuda_includes} ${CMAKE_CURRENT_SOURCE_DIR}/pinned_destructors.cpp)
set_tests_properties(dropin.pinned-destructors PROPERTIES
  PASS_REGULAR_EXPRESSION "give the element a trivial destructor")

# The single header is forced in, so that reaching the separate headers as well would not compile.
add_executable(single-header-tests ../allocator/interface_test.cpp ../allocator/cross_stream_test.cpp
               ../buffers/owners_test.cpp)
add_dependencies(single-header-tests single-header)
foreach(header IN ITEMS buffer caching_allocator default_allocators)
  file(CONFIGURE OUTPUT shim/caching_allocator/${header}.hpp CONTENT "#include \"${single_header}\"\n")
endforeach()
target_include_directories(single-header-tests BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/shim)
target_compile_options(single-header-tests PRIVATE -include ${single_header})
target_link_libraries(single-header-tests PRIVATE test_main)
set_target_properties(single-header-tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_runtime_tests(single-header-tests)

# The overlay changes how a whole program frees, so this is a program of its own.
add_executable(overlay-tests overlay_peers_test.cpp overlay_waits_test.cpp)
target_include_directories(overlay-tests SYSTEM PRIVATE ${cccl_dirs})
target_link_libraries(overlay-tests PRIVATE caching_allocator::cub_overlay caching_allocator::compiled test_main)
add_runtime_tests(overlay-tests)

add_library(default_pair_plugin OBJECT default_pair_plugin.cpp)
target_link_libraries(default_pair_plugin PUBLIC caching_allocator CUDA::cudart_static)
set_target_properties(default_pair_plugin PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
add_executable(default-pair default_pair.cpp)
target_link_libraries(default-pair PRIVATE caching_allocator harness_runtime ${CMAKE_DL_LIBS})
set_target_properties(default-pair PROPERTIES ENABLE_EXPORTS ON CXX_VISIBILITY_PRESET hidden)
foreach(plugin IN ITEMS first_plugin second_plugin)
  add_library(${plugin} MODULE)
  target_link_libraries(${plugin} PRIVATE default_pair_plugin)
  add_dependencies(default-pair ${plugin})
endforeach()
add_test(NAME dropin.default-pair COMMAND default-pair $<TARGET_FILE:first_plugin> $<TARGET_FILE:second_plugin>)

# Two libraries, one of this release and one of a made-up later one. They hide nothing, so all that can merge does.
set(later_release ${CMAKE_CURRENT_BINARY_DIR}/later_release)
add_custom_command(OUTPUT ${later_release}/made.txt
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${later_release}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/later_release.cmake
  DEPENDS later_release.cmake ${shipped_headers} VERBATIM)
add_executable(mixed-releases mixed_releases.cpp)
target_link_libraries(mixed-releases PRIVATE harness_runtime ${CMAKE_DL_LIBS})
set_target_properties(mixed-releases PROPERTIES ENABLE_EXPORTS ON)
foreach(library IN ITEMS this_release later_release)
  add_library(${library} MODULE mixed_releases_library.cpp)
  # Its CUDA calls go through the program's harness.
  target_link_libraries(${library} PRIVATE caching_allocator CUDA::cudart_static)
  target_link_options(${library} PRIVATE $<TARGET_PROPERTY:harness_runtime,INTERFACE_LINK_OPTIONS>)
  add_dependencies(mixed-releases ${library})
endforeach()
target_sources(later_release PRIVATE ${later_release}/made.txt)
target_include_directories(later_release BEFORE PRIVATE ${later_release})
set_target_properties(later_release PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_test(NAME dropin.mixed-releases COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/mixed_releases_test.sh
         $<TARGET_FILE:mixed-releases> $<TARGET_FILE:this_release> $<TARGET_FILE:later_release>)

add_executable(thrust-and-cub thrust_and_cub.cu)
target_link_libraries(thrust-and-cub PRIVATE caching_allocator::cub_overlay)
add_test(NAME dropin.thrust-and-cub COMMAND thrust-and-cub)
set_tests_properties(dropin.thrust-and-cub PROPERTIES LABELS gpu RESOURCE_LOCK gpu SKIP_RETURN_CODE 77)

set(routes package cuda-only git subdirectory exported pkg-config single-header)
cmake_path(GET CMAKE_COMMAND PARENT_PATH cmake_dir)
list(JOIN host_warnings " " warnings)
foreach(route IN LISTS routes)
  add_test(NAME dropin.route.${route} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/routes_test.sh ${route}
           $<TARGET_FILE:CUDA::cudart_static> ${CUDAToolkit_INCLUDE_DIRS})
  set_tests_properties(dropin.route.${route} PROPERTIES SKIP_RETURN_CODE 77
    ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CUDAToolkit_ROOT=${CUDAToolkit_BIN_DIR}/..;WARNINGS=${warnings}"
    ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${cmake_dir})
endforeach()
