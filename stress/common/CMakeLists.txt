# What allocator-stress and allocator-bench both use.
add_library(harness_common STATIC files.cpp flag_values.cpp json_report.cpp output.cpp program.cpp svg.cpp text.cpp)
target_include_directories(harness_common PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(harness_common PUBLIC fmt::fmt nlohmann_json::nlohmann_json PRIVATE caching_allocator)
