# Most of a build is the same headers parsed again, so each folder is compiled as one unit. Private
# names must therefore differ within a folder. CMake leaves out a file that has flags of its own.
function(rollcast_unite_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD "${ROLLCAST_UNITY_BUILD}" UNITY_BUILD_MODE GROUP)
  if(ROLLCAST_UNITY_BUILD)  # GCC takes the included sources for headers.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endif()
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
