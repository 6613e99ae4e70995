// Tells the caller of an allocate or free what the allocator's methods do not return: the block's size and origin.
#pragma once

#include <cstddef>
#include <functional>
#include <utility>

#include "../../observer.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Callbacks run on the calling thread, so it needs no lock.
class CallObserver final : public Observer {
 public:
  // Gathers this thread's events while it lives. A call that a callback makes has a Call of its own.
  class Call {
   public:
    explicit Call(const CallObserver& observer)
        : observer_(observer), outer_(std::exchange(observer.innermost_(), this)) {}
    ~Call() { observer_.innermost_() = outer_; }
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;

    // Runs `before_reuse`, unless it has run already.
    void Freeing(std::size_t bytes) {
      if (const auto due = std::exchange(before_reuse, nullptr)) due(bytes);
    }

    std::size_t allocated_bytes = 0;
    bool has_reserved = false;
    std::function<void(std::size_t bytes)> before_reuse;  // Runs at a free, before anyone else can have the block.

   private:
    friend class CallObserver;

    const CallObserver& observer_;
    Call* const outer_;
  };

  void OnAllocate(const BlockEvent& block) override {
    if (Call* const call = OwnCall()) call->allocated_bytes = block.bytes;
  }
  void OnReserve(const DriverEvent& /*memory*/) override {
    if (Call* const call = OwnCall()) call->has_reserved = true;
  }
  void OnFree(const BlockEvent& block) override {
    if (Call* const call = OwnCall()) call->Freeing(block.bytes);
  }

 private:
  static Call*& Innermost() {
    thread_local Call* call = nullptr;
    return call;
  }

  [[nodiscard]] Call* OwnCall() const {
    Call* const call = innermost_();
    return call != nullptr && &call->observer_ == this ? call : nullptr;
  }

  // Each shared library may have its own copy of the variable, so all go through the one that made this observer.
  Call*& (*const innermost_)() = Innermost;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
