#include "stress/runtime/simulated/heap.hpp"

#include <sys/mman.h>

#include "stress/runtime/sanitizer.hpp"
#include "stress/runtime/simulated/bare_addresses.hpp"
#include "stress/runtime/simulated/objects.hpp"

namespace harness::simulated {
namespace {

constexpr std::size_t kSmallestBlock = 512;  // The driver's granularity and alignment.
constexpr std::size_t kLargeBlock = std::size_t{2} << 20U;
constexpr std::size_t kChunkBytes = std::size_t{32} << 20U;

std::size_t OffsetIn(const Block& block, const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer) - reinterpret_cast<std::uintptr_t>(block.start);
}

}  // namespace

bool Block::Holds(const void* pointer, std::size_t count) const {
  const std::size_t offset = OffsetIn(*this, pointer);
  return serial != 0 && offset <= bytes && count <= bytes - offset;
}

Heap::~Heap() {
  for (const auto& [start, bytes] : mappings_) munmap(start, bytes);
}

std::byte* Heap::Map(std::size_t bytes) {
  if (BareAddresses::InUse()) return reinterpret_cast<std::byte*>(BareAddresses::Take(bytes, kLargeBlock));
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  madvise(start, bytes, MADV_NOHUGEPAGE);  // Or touching one word could cost 2 MiB.
  mappings_.emplace_back(start, bytes);
  return static_cast<std::byte*>(start);
}

Block* Heap::NewBlock(std::size_t capacity, bool pinned) {
  std::byte* start = nullptr;
  if (capacity >= kLargeBlock) {
    start = Map(capacity);
  } else {
    if (chunk_ == nullptr || chunk_bytes_ < capacity) {
      chunk_ = Map(kChunkBytes);
      chunk_bytes_ = kChunkBytes;
    }
    if (chunk_ != nullptr) start = std::exchange(chunk_, chunk_ + capacity);
    chunk_bytes_ -= capacity;
  }
  if (start == nullptr) return nullptr;
  return by_start_[start] = &blocks_.emplace(start, Block{start, capacity, pinned}).first->second;
}

bool Heap::Charge(int device, bool pinned, std::size_t bytes) {
  if (bytes > (pinned ? kDefaultBytes : device_bytes_) - Used(device, pinned)) return false;
  Used(device, pinned) += bytes;
  return true;
}

void* Heap::Allocate(const Context& context, cudaMemoryType type, std::size_t bytes) {
  const bool pinned = type == cudaMemoryTypeHost;
  if (!Charge(context.device, pinned, bytes)) return nullptr;
  std::size_t capacity = kSmallestBlock;
  while (capacity < bytes) capacity *= 2;

  std::vector<Block*>& released = released_[{pinned, capacity}];
  Block* block = released.empty() ? NewBlock(capacity, pinned) : released.back();
  if (block == nullptr) {
    Refund(context.device, pinned, bytes);
    return nullptr;
  }
  block->managed = type == cudaMemoryTypeManaged;
  if (!released.empty()) {
    released.pop_back();
    if (block->IsShared()) AcquireFrom(block->start);
  }
  block->bytes = bytes;
  block->context = &context;
  block->serial = NewSerial();
  return block->start;
}

void Heap::Release(Block& block) {
  if (block.IsShared()) ReleaseTo(block.start);  // The last owner's accesses do not race with the next one's.
  if (block.capacity >= kLargeBlock && !BareAddresses::InUse()) madvise(block.start, block.capacity, MADV_DONTNEED);
  Refund(block.context->device, block.pinned, block.bytes);
  block.serial = 0;
  released_[{block.pinned, block.capacity}].push_back(&block);
}

void Heap::ReleaseAll(const Context& context) {
  for (auto& [start, block] : blocks_) {
    if (block.serial != 0 && block.context == &context) Release(block);
  }
}

Block* Heap::Find(const void* pointer) {
  if (const auto exact = by_start_.find(pointer); exact != by_start_.end()) return exact->second;
  const auto found = blocks_.lower_bound(pointer);
  if (found == blocks_.end() || OffsetIn(found->second, pointer) >= found->second.capacity) return nullptr;
  return &found->second;
}

}  // namespace harness::simulated
