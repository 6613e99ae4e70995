# Gives one of the build's targets the name that the installed package has for it.
#
# An alias would not do. A client's install(EXPORT) or export() sees through an alias, and stops at a target that it
# does not export itself. It leaves an imported target's name as it is, for the client's own package to find again.
function(caching_allocator_publish target name)
  add_library(caching_allocator::${name} INTERFACE IMPORTED GLOBAL)
  set_target_properties(caching_allocator::${name} PROPERTIES INTERFACE_LINK_LIBRARIES ${target} SYSTEM OFF)
endfunction()
