# Joins the allocators, the default pair and the buffers into one header. Needs nothing but CMake.
#
#   cmake [-DOUTPUT=FILE] [-DNAMESPACE=NAME] -P cmake/single_header.cmake
cmake_minimum_required(VERSION 3.25)

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)
if(NOT DEFINED OUTPUT)
  set(OUTPUT caching_allocator.hpp)
endif()
if(NOT DEFINED NAMESPACE)
  set(NAMESPACE caching_allocator)
endif()
if(NOT NAMESPACE MATCHES "^[A-Za-z_][A-Za-z0-9_]*(::[A-Za-z_][A-Za-z0-9_]*)*$")
  message(FATAL_ERROR "NAMESPACE is '${NAMESPACE}', which is not the name of a namespace")
endif()

# Links can be followed only in the part of OUTPUT that exists already.
cmake_path(ABSOLUTE_PATH OUTPUT NORMALIZE)
set(existing "${OUTPUT}")
while(NOT EXISTS "${existing}")
  cmake_path(GET existing PARENT_PATH existing)
endwhile()
file(REAL_PATH "${existing}" existing)
file(REAL_PATH "${root}/caching_allocator" sources)
cmake_path(IS_PREFIX sources "${existing}" among_sources)
if(among_sources)
  message(FATAL_ERROR "${OUTPUT} is among the sources: set OUTPUT to a file elsewhere")
endif()

set(engine detail/pool/make_pool.hpp)

# Appends a header to the global property `body`, once, after the headers that it includes.
function(append_header path)
  cmake_path(NORMAL_PATH path)
  get_property(seen GLOBAL PROPERTY "seen ${path}")
  if(seen)
    return()
  endif()
  set_property(GLOBAL PROPERTY "seen ${path}" TRUE)

  file(READ "${sources}/${path}" text)
  cmake_path(GET path PARENT_PATH folder)
  string(REGEX MATCHALL "\n#include \"[^\"]+\"" directives "${text}")
  foreach(directive IN LISTS directives)
    string(REGEX MATCH "\"(.+)\"" _ "${directive}")
    cmake_path(APPEND folder "${CMAKE_MATCH_1}" OUTPUT_VARIABLE included)
    if(NOT included STREQUAL engine)
      append_header("${included}")
    endif()
  endforeach()
  string(REGEX REPLACE "\n#(include \"|pragma once)[^\n]*" "" text "\n${text}")
  set_property(GLOBAL APPEND_STRING PROPERTY body "\n// ---- ${path}\n${text}")
endfunction()

foreach(header IN ITEMS caching_allocator.hpp default_allocators.hpp buffer.hpp)
  append_header(${header})
endforeach()
# The engine goes last, under the condition on which allocator_base.hpp includes it.
file(STRINGS "${sources}/allocator_base.hpp" condition REGEX "^#if .*_COMPILED")
set_property(GLOBAL APPEND_STRING PROPERTY body "\n${condition}\n")
append_header(${engine})
set_property(GLOBAL APPEND_STRING PROPERTY body "\n#endif\n")
get_property(body GLOBAL PROPERTY body)
string(REGEX REPLACE "\n\n\n+" "\n\n" body "${body}")

# Each macro is put back as it was, since another copy in the translation unit may define it differently.
string(REGEX MATCHALL "#define CACHING_ALLOCATOR_[A-Z_]+" macros "${body}")
list(TRANSFORM macros REPLACE "#define " "")
list(REMOVE_DUPLICATES macros)
list(REMOVE_ITEM macros CACHING_ALLOCATOR_NAMESPACE CACHING_ALLOCATOR_VERSION)
foreach(macro IN LISTS macros)
  string(APPEND save_macros "#pragma push_macro(\"${macro}\")\n#undef ${macro}\n")
  string(APPEND restore_macros "#pragma pop_macro(\"${macro}\")\n")
endforeach()

file(STRINGS "${root}/CMakeLists.txt" project REGEX "^project\\(")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${project}")
file(READ "${root}/LICENSE" licence)
string(STRIP "${licence}" licence)
string(REPLACE "\n" "\n// " licence "// ${licence}")
string(REPLACE "// \n" "//\n" licence "${licence}")

file(WRITE "${OUTPUT}" "// caching_allocator ${version}, joined into one file by cmake/single_header.cmake. Do not edit.
// Define CACHING_ALLOCATOR_NAMESPACE first to keep this copy apart from others in the process.
// To compile the engine once, define CACHING_ALLOCATOR_COMPILED everywhere and CACHING_ALLOCATOR_IMPLEMENTATION once.
//
${licence}
#pragma once

#pragma push_macro(\"CACHING_ALLOCATOR_NAMESPACE\")
#ifndef CACHING_ALLOCATOR_NAMESPACE
#define CACHING_ALLOCATOR_NAMESPACE ${NAMESPACE}
#endif
${save_macros}${body}
${restore_macros}#pragma pop_macro(\"CACHING_ALLOCATOR_NAMESPACE\")
")
