# Stand-ins for the vendors' libraries. Each kind's lie in a folder of their own under the real
# names, so that putting it on LD_LIBRARY_PATH is all it takes for the product to load them.
file(GLOB simulator_sources CONFIGURE_DEPENDS simulator/*.cpp)
add_library(rollcast_simulator SHARED ${simulator_sources})
target_include_directories(rollcast_simulator PUBLIC .)
target_link_libraries(rollcast_simulator PRIVATE rollcast_internal rt)

add_custom_target(doubles)

# The double of lib<name>.so<suffix>, as the target <name>_double.
function(rollcast_double kind name suffix)
  add_library(${name}_double SHARED ${ARGN})
  set_target_properties(${name}_double PROPERTIES OUTPUT_NAME ${name} SUFFIX .so${suffix}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/doubles/${kind})
  target_link_libraries(${name}_double PRIVATE rollcast_simulator rollcast_internal)
  add_dependencies(doubles ${name}_double)
endfunction()

# Has these doubles use the vendor's own headers, and compiles the kind's sources against them too,
# so that a declaration of ours that differs from the vendor's fails a build or a test.
function(rollcast_use_vendor_headers kind)
  cmake_parse_arguments(PARSE_ARGV 1 "" "" "" "FOLDERS;DOUBLES")
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/device/${kind}/*.cpp)
  add_library(${kind}_against_vendor OBJECT ${sources})
  set_target_properties(${kind}_against_vendor PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(${kind}_against_vendor PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${kind}_against_vendor PRIVATE rollcast_internal)
  foreach(target IN LISTS _DOUBLES ITEMS ${kind}_against_vendor)
    target_include_directories(${target} SYSTEM PRIVATE ${_FOLDERS})
    target_compile_definitions(${target} PRIVATE ROLLCAST_VENDOR_HEADERS)
  endforeach()
endfunction()

add_subdirectory(cuda)
add_subdirectory(xpu)
add_subdirectory(npu)
