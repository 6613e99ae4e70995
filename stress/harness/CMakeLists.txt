# All of allocator-stress but its list of allocators, so that the tests can give it broken ones.
# cli/ includes scenarios/, which includes trial/, and never the other way round.
file(GLOB sources CONFIGURE_DEPENDS cli/*.cpp scenarios/*.cpp trial/*.cpp)
add_library(harness_stress STATIC ${sources})
target_link_libraries(harness_stress PUBLIC harness_common harness_runtime
                      PRIVATE ${header_only_engine} fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json)
# For the adapters of Thrust and cuda::mr. CUDA 13 moved those libraries to a folder that only nvcc knows.
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl_dirs)
target_include_directories(harness_stress SYSTEM PRIVATE ${cccl_dirs})
# None is ever hot, and optimising their libraries' templates is most of the time that this build takes.
set_source_files_properties(cli/digest.cpp cli/flags.cpp cli/json.cpp PROPERTIES COMPILE_OPTIONS "-O0;-U_FORTIFY_SOURCE")

add_executable(allocator-stress main.cpp)
target_link_libraries(allocator-stress PRIVATE harness_subjects harness_stress)
