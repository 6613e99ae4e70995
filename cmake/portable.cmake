# Lets both programs run on a node that has only the driver and the C library.
# Distributions ship no static fmt, so its code is compiled in, and the linker then drops the shared one.
foreach(target IN ITEMS harness_common harness_runtime harness_stress harness_measured harness_replay harness_bench
                        bench_program)
  target_compile_definitions(${target} PRIVATE FMT_HEADER_ONLY=1)
endforeach()
set(self_contained -static-libstdc++ -static-libgcc LINKER:--as-needed)
target_link_options(allocator-stress PRIVATE ${self_contained})

get_target_property(rmm_libraries subject_rmm INTERFACE_LINK_LIBRARIES)
if(RMM_LIBRARY IN_LIST rmm_libraries)
  # RMM is a shared library that throws to its caller, so both must use one C++ runtime.
  set_target_properties(allocator-bench PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
else()
  target_link_options(allocator-bench PRIVATE ${self_contained})
endif()
