# The same toolchain as scripts/make-tarball's.
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
cxx_compiler: [gxx]
cxx_compiler_version: ["13"]
cuda_compiler: [cuda-nvcc]
cuda_compiler_version: ["12.9"]
