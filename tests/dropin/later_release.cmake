# Copies the headers of the tree SOURCE into OUTPUT as a later release would have them: another version, another layout.
file(REMOVE_RECURSE ${OUTPUT})
file(COPY ${SOURCE}/caching_allocator DESTINATION ${OUTPUT})

function(rewrite header pattern replacement)
  file(READ ${OUTPUT}/caching_allocator/${header} before)
  string(REGEX REPLACE "${pattern}" "${replacement}" after "${before}")
  if(after STREQUAL before)
    message(FATAL_ERROR "${header} no longer holds '${pattern}'")
  endif()
  file(WRITE ${OUTPUT}/caching_allocator/${header} "${after}")
endfunction()

rewrite(version.hpp "(define CACHING_ALLOCATOR_VERSION) [0-9]+" "\\1 990000")
rewrite(version.hpp "v[0-9]+_[0-9]+_[0-9]+" v99_0_0)
rewrite(options.hpp "struct Options {" "struct Options { char added_later[256] = {};")
file(TOUCH ${OUTPUT}/made.txt)
