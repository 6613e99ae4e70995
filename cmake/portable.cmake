# Lets allocator-stress run on a node that has only the driver and the C library.
# Distributions ship no static fmt, so its code is compiled in, and the linker then drops the shared one.
foreach(library IN ITEMS harness_common harness_runtime harness_stress)
  target_compile_definitions(${library} PRIVATE FMT_HEADER_ONLY=1)
endforeach()
target_link_options(allocator-stress PRIVATE -static-libstdc++ -static-libgcc LINKER:--as-needed)
