# The conda package of this checkout. scripts/make-conda-package builds it, with the versions in variants.yaml.
package:
  name: caching_allocator
  version: 0.3.0

source:
  path: ..
  filter:
    exclude: [build/**]

build:
  number: 0
  skip: not linux
  # The library for PyTorch is left out, as in the tarball. The pkg-config file names the environment's own toolkit.
  script: |
    toolkit="\${pcfiledir}/../../targets/${{ 'sbsa' if aarch64 else 'x86_64' }}-linux"
    cmake -S . -B out --preset release -G Ninja ${CMAKE_ARGS} -Wno-unused-cli -DCMAKE_INSTALL_PREFIX="$PREFIX" \
      -DCMAKE_CUDA_ARCHITECTURES=all-major -DBUILD_TESTING=OFF -DCACHING_ALLOCATOR_BUILD_PYTORCH=OFF \
      -DCACHING_ALLOCATOR_WITH_RMM=OFF -DCACHING_ALLOCATOR_PKG_CONFIG_CUDA="$toolkit/include;$toolkit/lib"
    cmake --build out --parallel "$CPU_COUNT"
    cmake --install out --strip

requirements:
  build:
    - ${{ compiler('cxx') }}
    - ${{ compiler('cuda') }}
    - ${{ stdlib('c') }}
    - cmake >=4.4
    - ninja
    - patch
  host:
    - cuda-version ${{ cuda_compiler_version }}.*
    - cuda-cudart-dev
    - cuda-cudart-static
    - cli11 2.4.*
    - fmt 10.2.1.*
    - nlohmann_json 3.*
  # For patches/apply. A program that includes the headers brings its own toolkit, of any version from 12.0.
  run:
    - patch
  # The programs hold their own copies of these.
  ignore_run_exports:
    by_name: [cuda-cudart, cuda-version, fmt, libgcc, libstdcxx]

tests:
  - script:
      - allocator-stress --runtime simulated --scenario churn --threads 2 --trials 1
      - allocator-bench record trace.csv --runtime simulated --seconds 0.1
      - allocator-bench replay trace.csv --runtime simulated
      - $PREFIX/share/caching_allocator/patches/apply --help

about:
  summary: Header-only caches of CUDA device and pinned memory, with a stress test and a benchmark
  license: BSD-3-Clause
  license_file: LICENSE
