# Copies the headers from SOURCE to OUTPUT, and plants faults in the copy. Each is off unless IsPlanted names it.
file(REMOVE_RECURSE ${OUTPUT}/caching_allocator)
file(COPY ${SOURCE}/caching_allocator DESTINATION ${OUTPUT})

# `sound` must occur in the file. In `faulty`, <fault> stands for the condition and <sound> for the text replaced.
function(plant fault file sound faulty)
  set(path ${OUTPUT}/caching_allocator/buffers/${file})
  file(READ ${path} text)
  string(FIND "${text}" "${sound}" position)
  if(position EQUAL -1)
    message(FATAL_ERROR "Cannot plant ${fault}: ${file} no longer has '${sound}'. Update ${CMAKE_CURRENT_LIST_FILE}.")
  endif()
  string(REPLACE "<fault>" "IsPlanted(\"${fault}\")" faulty "${faulty}")
  string(REPLACE "<sound>" "${sound}" faulty "${faulty}")
  string(REPLACE "${sound}" "${faulty}" text "${text}")
  file(WRITE ${path} "${text}")
endfunction()

plant(write-does-not-wait detail/history.hpp "void WaitOnHost(Access access) {"
      "<sound> if (<fault> && access == Access::kWrite) return;")
plant(read-does-not-wait detail/history.hpp "void WaitOnHost(Access access) {"
      "<sound> if (<fault> && access == Access::kRead) return;")
plant(query-never-blocks detail/history.hpp "bool HostWouldBlock(Access access) {" "<sound> if (<fault>) return false;")

plant(stream-not-recorded detail/storage.hpp "if (!(stream == home_))" "if (!<fault>) <sound>")
plant(previous-owner-ignored detail/storage.hpp "history_.Open(home_, Access::kWrite);" "if (!<fault>) <sound>")
plant(data-orders-nothing detail/storage.hpp "void BeginAtHome(Access access) {" "<sound> if (<fault>) return;")

plant(write-never-copies detail/storage.hpp "bool IsShared() const {" "<sound> if (<fault>) return false;")
plant(write-overtakes-readers detail/history.hpp "if (other.stream == stream ||"
      "<sound> (<fault> && other.access == Access::kRead) ||")
plant(lazy-copy-unannounced detail/shared_handle.hpp "const void* original =" "<sound> <fault> ? storage_->Data() :")

plant(size-wraps detail/allocation.hpp "return count * element_bytes;"
      "if (<fault>) { return static_cast<unsigned>(count * element_bytes); } <sound>")
plant(offset-wraps copy.hpp "if (count == 0) return;" "<sound>\n  if (<fault>) to_offset &= 0x7fffffff;")

file(TOUCH ${OUTPUT}/planted.stamp)
