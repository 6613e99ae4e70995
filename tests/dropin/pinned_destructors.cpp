// Must not compile under WITH_DESTRUCTOR: the destructors would run under any copy that still reads the elements.
#include <vector>

#include "caching_allocator/adapters/pinned.hpp"

struct Element {
#ifdef WITH_DESTRUCTOR
  ~Element() { value = 0; }
#endif
  int value = 1;
};

int FirstValue() { return std::vector<Element, caching_allocator::PinnedAllocator<Element>>(1).front().value; }
