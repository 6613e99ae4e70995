// What an adapter remembers of each live block. It is split into shards, so that threads seldom meet.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include "../../detail/base/brief_mutex.hpp"
#include "../../detail/base/lock_free.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

template <typename Value>
class AddressMap {
 public:
  // Replaces any value that a block left behind when it died with its context.
  void Put(const void* address, Value value) {
    Shard& shard = ShardOf(address);
    const std::scoped_lock lock(shard.mutex);
    shard.values.insert_or_assign(address, std::move(value));
  }

  std::optional<Value> Take(const void* address) {
    Shard& shard = ShardOf(address);
    const std::scoped_lock lock(shard.mutex);
    auto node = shard.values.extract(address);
    return node ? std::optional(std::move(node.mapped())) : std::nullopt;
  }

 private:
  static constexpr unsigned kShardBits = 8;

  struct alignas(kCacheLine) Shard {
    BriefMutex mutex;
    std::unordered_map<const void*, Value> values;  // Guarded by mutex.
  };

  // The product's top bits, since blocks' addresses differ little in their low ones.
  Shard& ShardOf(const void* address) {
    constexpr std::uint64_t kOddMultiplier = 0xD6E8FEB86659FD93;
    return shards_[reinterpret_cast<std::uintptr_t>(address) * kOddMultiplier >> (64 - kShardBits)];
  }

  std::array<Shard, std::size_t{1} << kShardBits> shards_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
