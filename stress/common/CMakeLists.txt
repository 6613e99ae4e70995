# What allocator-stress and allocator-bench both use.
add_library(harness_common STATIC files.cpp)
target_include_directories(harness_common PUBLIC ${PROJECT_SOURCE_DIR})
