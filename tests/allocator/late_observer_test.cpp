// An observer that is added when memory is already reserved.
#include <map>
#include <mutex>

#include "tests/allocator/churn.hpp"
#include "tests/allocator/heap_fixtures.hpp"

namespace allocator_test {
namespace {

// Keeps the memory that it has been told of. Any thread may call it.
class Ledger : public caching_allocator::Observer {
 public:
  void OnReserve(const caching_allocator::DriverEvent& memory) override {
    const std::scoped_lock lock(mutex_);
    mistakes += ranges.emplace(memory.pointer, memory.bytes).second ? 0 : 1;
    bytes += memory.bytes;
  }
  void OnRelease(const caching_allocator::DriverEvent& memory) override {
    const std::scoped_lock lock(mutex_);
    mistakes += ranges.erase(memory.pointer) == 1 ? 0 : 1;
    bytes -= memory.bytes;
  }

  std::map<void*, std::size_t> ranges;
  std::size_t bytes = 0;
  int mistakes = 0;

 private:
  std::mutex mutex_;
};

}  // namespace

TEST_CASE("An observer that is added late is told of what is reserved", "[observer]") {
  const Cache cache(EACH_KIND, GENERATE(UncappedOptions(), HeapOptions()));
  void* block = cache.Allocate(3 * kMiB, nullptr);
  cache.Cycle(256, nullptr);
  const auto ledger = std::make_shared<Ledger>();
  REQUIRE_CUDA(cache->AddObserver(ledger));
  CHECK(ledger->bytes == cache.Statistics().reserved_bytes);
  cache.Free(block);
  REQUIRE_CUDA(cache->FreeAllCached());
  CHECK((ledger->ranges.empty() && ledger->mistakes == 0));
}

TEST_CASE("Memory that goes while a late observer is being told is announced in full or not at all", "[observer]") {
  struct Flushing : Ledger {
    void OnReserve(const caching_allocator::DriverEvent& memory) override {
      Ledger::OnReserve(memory);
      if (++reserves == 2) static_cast<void>(allocator->FreeAllCached());
    }
    caching_allocator::AllocatorBase* allocator = nullptr;
    int reserves = 0;
  };
  const Cache cache(Kind::kDevice);
  FreeAll(cache, AllocateMany(cache, 5, 256, nullptr));
  const auto ledger = std::make_shared<Flushing>();
  ledger->allocator = &*cache;
  REQUIRE_CUDA(cache->AddObserver(ledger));
  CHECK((ledger->reserves == 2 && ledger->ranges.empty() && ledger->mistakes == 0));
}

TEST_CASE("Observers that are added under load hear of all memory once, and in order", "[observer]") {
  const Cache cache(Kind::kDevice);
  std::vector<std::shared_ptr<Ledger>> ledgers;
  Churn churn(cache, /*releases=*/true);
  while (ledgers.size() < 100) {
    for (const int seen = churn.Rounds(); churn.Rounds() == seen;) std::this_thread::yield();
    REQUIRE_CUDA(cache->AddObserver(ledgers.emplace_back(std::make_shared<Ledger>())));
  }
  churn.Stop();
  REQUIRE_CUDA(cache->FreeAllCached());
  for (const auto& ledger : ledgers) CHECK((ledger->ranges.empty() && ledger->mistakes == 0));
}

}  // namespace allocator_test
