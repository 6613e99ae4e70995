// The limit that the process's control groups put on its memory, as batch systems and containers set it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdio>
#include <memory>
#include <string>

#include "../../options.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

using ReadOnlyFile = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

inline ReadOnlyFile OpenToRead(const std::string& path) { return {std::fopen(path.c_str(), "re"), std::fclose}; }

// The lowest limit from a group up to the top. In a container the group's own folder may be that top.
inline std::size_t LowestLimitAbove(const std::string& top, std::string group, const char* name) {
  std::size_t lowest = kNoLimit;
  for (group += '/'; !group.empty(); group.resize(group.find_last_of('/', group.size() - 2) + 1)) {
    std::size_t limit = 0;
    const ReadOnlyFile file = OpenToRead((top + group).append(name));
    // NOLINTNEXTLINE(cert-err34-c,bugprone-unchecked-string-to-number-conversion): the kernel writes a size or "max".
    if (file && std::fscanf(file.get(), "%zu", &limit) == 1) lowest = std::min(lowest, limit);
    if (group.size() == 1) break;
  }
  return lowest;
}

// kNoLimit if there is none. `root` is the file system's. May throw std::bad_alloc.
[[gnu::cold]] inline std::size_t CgroupMemoryLimit(const std::string& root = "") {
  std::size_t lowest = kNoLimit;
  const ReadOnlyFile groups = OpenToRead(root + "/proc/self/cgroup");
  // Each line is number:controllers:group. Version 2 lists no controllers.
  for (std::array<char, 4096> buffer{};
       groups && std::fscanf(groups.get(), " %*[^:]:%4095[^\n]", buffer.data()) == 1;) {
    const std::string line = buffer.data();
    const std::string controllers = line.substr(0, line.find(':'));
    const std::string group = line.substr(line.find(':') + 1);
    if (controllers.empty()) {
      lowest = std::min(lowest, LowestLimitAbove(root + "/sys/fs/cgroup", group, "memory.max"));
    } else if (controllers.find("memory") != std::string::npos) {
      lowest = std::min(lowest, LowestLimitAbove(root + "/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
    }
  }
  return lowest;
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
