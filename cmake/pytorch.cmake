# The library for PyTorch's CUDAPluggableAllocator. Its Python module finds it by lying in the same folder.
set(pytorch_sources ${PROJECT_SOURCE_DIR}/caching_allocator/adapters/pytorch)
add_library(caching_allocator_torch MODULE ${pytorch_sources}/hooks.cpp)
# A private runtime, so that the library works whichever one PyTorch brings.
target_link_libraries(caching_allocator_torch PRIVATE caching_allocator CUDA::cudart_static)
target_link_options(caching_allocator_torch PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,defs)
set_target_properties(caching_allocator_torch PROPERTIES
  CXX_VISIBILITY_PRESET hidden CUDA_RUNTIME_LIBRARY Static LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/pytorch)
configure_file(${pytorch_sources}/caching_allocator_torch.py pytorch/caching_allocator_torch.py COPYONLY)

if(CACHING_ALLOCATOR_INSTALL)
  install(TARGETS caching_allocator_torch DESTINATION ${CMAKE_INSTALL_LIBDIR}/caching_allocator)
  install(FILES ${pytorch_sources}/caching_allocator_torch.py DESTINATION ${CMAKE_INSTALL_LIBDIR}/caching_allocator)
endif()
