// Simulated device, managed and pinned memory. It is host memory, which the system backs only where it is touched.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

namespace harness::simulated {

struct Context;

struct Block {
  std::byte* start = nullptr;
  std::size_t capacity = 0;  // A power of two.
  bool pinned = false;
  bool managed = false;  // It takes up its device's memory, but the CPU and every device can reach it.
  std::size_t bytes = 0;
  const Context* context = nullptr;  // Never a green one.
  std::uint64_t serial = 0;          // Tells one allocation at this address from the next. Zero while released.

  [[nodiscard]] bool IsShared() const { return pinned || managed; }
  [[nodiscard]] bool Holds(const void* pointer, std::size_t count) const;
};

/// Released blocks stay mapped, so a stray access is reported and does not crash, and are the first to be reused.
class Heap {
 public:
  static constexpr std::size_t kDefaultBytes = std::size_t{64} << 30U;  // Each device's, and the pinned total too.

  explicit Heap(int devices) : used_(static_cast<std::size_t>(devices) + 1) {}
  ~Heap();
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;

  /// Null when out of memory.
  void* Allocate(const Context& context, cudaMemoryType type, std::size_t bytes);
  void Release(Block& block);
  void ReleaseAll(const Context& context);
  /// The block, live or released, whose capacity covers the address. Blocks never move or vanish.
  Block* Find(const void* pointer);
  std::size_t FreeBytes(int device) { return device_bytes_ - Used(device, false); }
  [[nodiscard]] std::size_t DeviceBytes() const { return device_bytes_; }
  void SetDeviceBytes(std::size_t bytes) { device_bytes_ = bytes; }

  /// Counts bytes against the capacity. False, with nothing counted, if they do not fit.
  bool Charge(int device, bool pinned, std::size_t bytes);
  void Refund(int device, bool pinned, std::size_t bytes) { Used(device, pinned) -= bytes; }
  std::uint64_t NewSerial() { return ++allocations_; }
  [[nodiscard]] std::uint64_t LastSerial() const { return allocations_; }

 private:
  std::size_t& Used(int device, bool pinned) { return pinned ? used_.back() : used_[static_cast<std::size_t>(device)]; }
  Block* NewBlock(std::size_t capacity, bool pinned);
  std::byte* Map(std::size_t bytes);

  std::size_t device_bytes_ = kDefaultBytes;
  std::vector<std::size_t> used_;  // By device, then pinned.
  std::map<const void*, Block, std::greater<>> blocks_;
  std::unordered_map<const void*, Block*> by_start_;                      // Spares each free a search of blocks_.
  std::map<std::pair<bool, std::size_t>, std::vector<Block*>> released_;  // By pinned and capacity.
  std::vector<std::pair<void*, std::size_t>> mappings_;
  std::byte* chunk_ = nullptr;  // What is left of the mapping that small blocks are cut from.
  std::size_t chunk_bytes_ = 0;
  std::uint64_t allocations_ = 0;
};

}  // namespace harness::simulated
