// This project's classes behind the subjects' interface. They are template arguments, since the baseline has its own.
#pragma once

#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "stress/subjects/subject.hpp"

namespace subjects {

/// The calls that all the classes spell alike.
template <typename Product>
class Wrapper : public Allocator {
 public:
  template <typename... Arguments>
  explicit Wrapper(const Arguments&... arguments) : product_(arguments...) {}

  cudaError_t FreeAllCached() override { return product_.FreeAllCached(); }
  cudaError_t SetMaxCachedBytes(std::size_t bytes) override { return product_.SetMaxCachedBytes(bytes); }
  cudaError_t FreeAsync(void* pointer, cudaStream_t stream) override { return product_.FreeAsync(pointer, stream); }
  cudaError_t RecordStream(void* pointer, cudaStream_t stream) override {
    return product_.RecordStream(pointer, stream);
  }
  cudaError_t AttachStream(cudaStream_t stream) override { return product_.AttachStream(stream); }
  cudaError_t DetachStream(cudaStream_t stream) override { return product_.DetachStream(stream); }
  cudaError_t Trim(std::size_t keep_bytes) override { return product_.Trim(keep_bytes); }
  cudaError_t FreeIdle(void* pointer) override { return product_.FreeIdle(pointer); }

  Footprint Measure() override {
    Footprint footprint;
    for (const auto& [device, memory] : product_.GetStatistics().devices) {
      footprint.live += memory.live_bytes;
      footprint.reserved += memory.reserved_bytes;
      footprint.peak += memory.peak_reserved_bytes;
      footprint.requested += memory.requested_bytes;
    }
    return footprint;
  }

  Product& product() { return product_; }

 private:
  Product product_;
};

template <typename Product>
class DeviceWrapper final : public Wrapper<Product> {
 public:
  using Wrapper<Product>::Wrapper;
  using Wrapper<Product>::product;

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return product().DeviceAllocate(pointer, bytes, stream);
  }
  cudaError_t AllocateOn(int device, void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return product().DeviceAllocate(device, pointer, bytes, stream);
  }
  cudaError_t AllocateAsync(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return Allocate(pointer, bytes, stream);
  }
  cudaError_t Free(int device, void* pointer) override { return product().DeviceFree(device, pointer); }
  cudaError_t FreeBlock(const Block& block) override { return product().DeviceFree(block.pointer); }

  std::map<int, Usage> Counters() override {
    std::map<int, Usage> counters;
    for (const auto& [device, bytes] : product().CacheStatus()) counters[device] = {bytes.free, bytes.live};
    return counters;
  }
};

/// For pinned or managed memory, whose classes differ only in the names of these three methods.
template <typename Product, auto kAllocate, auto kAllocateAsync, auto kFree>
class PortableWrapper final : public Wrapper<Product> {
 public:
  using Wrapper<Product>::Wrapper;
  using Wrapper<Product>::product;

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return (product().*kAllocate)(pointer, bytes, stream);
  }
  cudaError_t AllocateOn(int /*device*/, void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return Allocate(pointer, bytes, stream);
  }
  cudaError_t AllocateAsync(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return (product().*kAllocateAsync)(pointer, bytes, stream);
  }
  cudaError_t Free(int /*device*/, void* pointer) override { return (product().*kFree)(pointer); }
  cudaError_t FreeBlock(const Block& block) override { return (product().*kFree)(block.pointer); }

  std::map<int, Usage> Counters() override {
    const auto bytes = product().CacheStatus();
    return {{0, Usage{bytes.free, bytes.live}}};
  }
};

template <typename Product>
using PinnedWrapper = PortableWrapper<Product, &Product::HostAllocate, &Product::HostAllocateAsync, &Product::HostFree>;
template <typename Product>
using ManagedWrapper =
    PortableWrapper<Product, &Product::ManagedAllocate, &Product::ManagedAllocateAsync, &Product::ManagedFree>;

/// The classes of one copy of the headers.
template <typename DeviceAllocator, typename HostAllocator, typename ManagedAllocator, typename Options>
struct Release {
  /// The arguments are those of the class's constructor.
  template <typename... Arguments>
  static std::unique_ptr<Allocator> Construct(Memory memory, const Arguments&... arguments) {
    if (memory == Memory::kDevice) return std::make_unique<DeviceWrapper<DeviceAllocator>>(arguments...);
    if constexpr (std::is_constructible_v<ManagedAllocator, Arguments...>) {
      if (memory == Memory::kManaged) return std::make_unique<ManagedWrapper<ManagedAllocator>>(arguments...);
    }
    return std::make_unique<PinnedWrapper<HostAllocator>>(arguments...);
  }

  /// Through the constructor that CUB has where that will do, since most programs use it.
  static std::unique_ptr<Allocator> Make(Memory memory, const Config& config) {
    if (!config.FitsCub() || memory == Memory::kManaged) return Construct(memory, ToOptions(config));
    return Construct(memory, config.bin_growth, config.min_bin, config.max_bin, config.max_cached_bytes);
  }

  static Options ToOptions(const Config& config) {
    Options options;
    options.bin_growth = config.bin_growth;
    options.min_bin = config.min_bin;
    options.max_bin = config.max_bin;
    options.max_cached_bytes = config.max_cached_bytes;
    options.fine_classes = config.fine_classes;
    options.exact_above = config.exact_above;
    options.wait_for_pending = config.wait_for_pending;
    options.heap = config.heap;
    options.wait_in_stream = config.wait_in_stream;
    return options;
  }

  static Subject Describe(std::string name, std::string summary) {
    Subject subject;
    subject.name = std::move(name);
    subject.summary = std::move(summary);
    subject.has_pinned = true;
    subject.has_managed = true;
    subject.extended = true;
    subject.has_heap = true;
    subject.has_free_idle = true;
    subject.has_graphs = true;
    subject.make = Make;
    return subject;
  }
};

}  // namespace subjects
