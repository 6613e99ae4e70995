add_subdirectory(subjects)

# All of allocator-stress but its list of allocators, so that the tests can give it broken ones.
file(GLOB scenario_sources CONFIGURE_DEPENDS scenarios/*.cpp)
add_library(harness_stress STATIC
  driver/child.cpp driver/console.cpp driver/files.cpp driver/flags.cpp driver/json.cpp driver/options.cpp
  driver/program.cpp driver/rank.cpp driver/supervisor.cpp
  trial/contents.cpp trial/disturber.cpp trial/epoch.cpp trial/ledger.cpp trial/monitor.cpp trial/rig.cpp
  trial/signals.cpp trial/worker.cpp
  ${scenario_sources})
target_link_libraries(harness_stress PUBLIC harness_runtime PRIVATE fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json)
# Neither is ever hot, and optimising their libraries' templates is most of the time that this build takes.
set_source_files_properties(driver/flags.cpp driver/json.cpp PROPERTIES COMPILE_OPTIONS "-O0;-U_FORTIFY_SOURCE")

add_executable(allocator-stress main.cpp)
target_link_libraries(allocator-stress PRIVATE harness_subjects harness_stress)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/bench/CMakeLists.txt)
  add_subdirectory(bench)
endif()
