#pragma once

#include <stdexcept>
#include <string>
#include <vector>

namespace bench {

/// The workload, sequence, probe or subject of that name.
template <typename Item>
Item Named(const std::vector<Item>& items, const std::string& name) {
  for (const Item& item : items) {
    if (item.name == name) return item;
  }
  throw std::invalid_argument("nothing is named " + name);
}

}  // namespace bench
