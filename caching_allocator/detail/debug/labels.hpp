// The process's labels, and each thread's current one. What is static here is exported, so that all shared libraries
// have the same.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <string>
#include <string_view>
#include <utility>

#include "../base/abstract_pool.hpp"
#include "../base/lifetimes.hpp"
#include "../base/lookup_table.hpp"
#include "../base/text.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Never changed or deleted, so blocks and events can point to its text.
struct Label {
  const Label* outer = nullptr;
  std::string name;  // As the user gave it.
  std::string path;  // As it is shown.
};

[[gnu::visibility("default")]] inline const Label*& CurrentLabel() {
  thread_local const Label* current = nullptr;
  return current;
}

inline const char* PathOf(const Label* label) { return label != nullptr ? label->path.c_str() : ""; }

// Sets a bit of a pool's when the process makes its first label. Until then no warm call has to look for labels.
class LabelAlarm {
 public:
  LabelAlarm(std::atomic<unsigned>& flags, unsigned bit) : flags_(flags), bit_(bit) {
    const std::scoped_lock lock(Mutex());
    if (All().have_rung) flags_ |= bit_;
    older_ = std::exchange(All().newest, this);
    if (older_ != nullptr) older_->link_ = &older_;
  }
  LabelAlarm(const LabelAlarm&) = delete;
  LabelAlarm& operator=(const LabelAlarm&) = delete;

  ~LabelAlarm() {
    const std::scoped_lock lock(Mutex());
    *link_ = older_;
    if (older_ != nullptr) older_->link_ = link_;
  }

  // The caller holds Mutex().
  static void RingAll() {
    if (std::exchange(All().have_rung, true)) return;
    for (const LabelAlarm* alarm = All().newest; alarm != nullptr; alarm = alarm->older_) alarm->flags_ |= alarm->bit_;
  }

  // Guards the alarms' list, and the making of labels.
  [[gnu::visibility("default")]] static ProcessMutex& Mutex() {
    static ProcessMutex mutex;
    HoldAcrossForks<Mutex>(mutex);
    return mutex;
  }

 private:
  struct List {
    LabelAlarm* newest = nullptr;
    bool have_rung = false;
  };

  [[gnu::visibility("default")]] static List& All() {
    static List all;
    return all;
  }

  std::atomic<unsigned>& flags_;
  const unsigned bit_;
  LabelAlarm** link_ = &All().newest;  // What points to this alarm.
  LabelAlarm* older_ = nullptr;
};

template <typename = void>
class [[gnu::visibility("default")]] Labels {
 public:
  // Takes no lock unless the label is new. May throw std::bad_alloc.
  static const Label& Find(const Label* outer, std::string_view name) {
    static Labels& all = *new Labels;  // Never destroyed, since allocators may be used during exit.
    name = name.substr(0, kLongestLabel + 1);
    std::uint64_t key = std::hash<std::string_view>()(name) + KeyOf(outer);
    const Label* label = all.Search(outer, name, key);
    return label != nullptr ? *label : all.Add(outer, name, key);
  }

 private:
  static constexpr std::uint32_t kMostLabels = 65536;

  // Leaves `key` at the label's place in the table, or at a free one.
  const Label* Search(const Label* outer, std::string_view name, std::uint64_t& key) const {
    for (key |= 1U;; key += 2) {
      const Label* label = by_hash_.Find(key);
      if (label == nullptr || (label->outer == outer && label->name == name)) return label;
    }
  }

  [[gnu::cold]] const Label& Add(const Label* outer, std::string_view name, std::uint64_t key) {
    const std::scoped_lock lock(LabelAlarm::Mutex());
    LabelAlarm::RingAll();
    if (const Label* label = Search(outer, name, key)) return *label;
    if (count_ == kMostLabels) return too_many_;
    std::string path = ShownLabel((outer != nullptr ? outer->path + '/' : "").append(name));
    if (outer != nullptr && path == outer->path) return *outer;  // It was cut already.
    by_hash_.ReserveOne();
    const auto* label = new Label{outer, std::string(name), std::move(path)};
    ++count_;
    by_hash_.Insert(key, label);
    return *label;
  }

  LookupTable<const Label*> by_hash_;  // Written under LabelAlarm::Mutex().
  std::uint32_t count_ = 0;            // Guarded by LabelAlarm::Mutex().
  const Label too_many_{nullptr, "", "(too many labels)"};
};

template <typename Unused>
LabelScope EnterLabel(std::string_view name) noexcept {
  const LabelScope scope{&CurrentLabel(), CurrentLabel()};
  try {
    if (!name.empty()) *scope.current = &Labels<Unused>::Find(scope.outer, name);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the blocks then count for the outer label.
  }
  return scope;
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
