# What allocator-stress and allocator-bench both use.
add_library(harness_common STATIC files.cpp)
target_include_directories(harness_common PUBLIC ${PROJECT_SOURCE_DIR})

add_library(harness_text STATIC text.cpp)
target_include_directories(harness_text PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(harness_text PUBLIC fmt::fmt)
