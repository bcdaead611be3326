rollcast_double(xpu ze_loader .1 devices.cpp memory.cpp sysman.cpp)
# For tests of a machine that has only the driver.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/doubles/xpu/without_sycl)
file(CREATE_LINK ../libze_loader.so.1
  ${PROJECT_BINARY_DIR}/doubles/xpu/without_sycl/libze_loader.so.1 SYMBOLIC)

# SYCL's layouts differ between oneAPI 2025 and 2026. The last is one that Rollcast does not know.
foreach(release IN ITEMS 8 9 99)
  rollcast_double(xpu sycl${release} .${release} sycl.cpp)
  set_target_properties(sycl${release}_double PROPERTIES OUTPUT_NAME sycl)
  target_compile_definitions(sycl${release}_double PRIVATE SYCL_RELEASE=${release})
  target_link_libraries(sycl${release}_double PRIVATE ze_loader_double)
endforeach()
rollcast_double(xpu ccl .2 ccl.cpp)
target_compile_definitions(ccl_double PRIVATE SYCL_RELEASE=9)
target_link_libraries(ccl_double PRIVATE sycl9_double ze_loader_double)

# Debian 12's headers are from before version 1.9 of the interface, which added this call.
function(rollcast_level_zero_is_recent result folder)
  file(STRINGS ${folder}/level_zero/zes_api.h found REGEX "^zesDriverGetDeviceByUuidExp")
  if(NOT found)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_path(level_zero_INCLUDE_DIR level_zero/zes_api.h VALIDATOR rollcast_level_zero_is_recent)
find_path(oneccl_INCLUDE_DIR oneapi/ccl.h HINTS ENV CCL_ROOT PATH_SUFFIXES include)
if(level_zero_INCLUDE_DIR AND oneccl_INCLUDE_DIR)
  rollcast_use_vendor_headers(xpu FOLDERS ${level_zero_INCLUDE_DIR} ${oneccl_INCLUDE_DIR}
    DOUBLES ze_loader_double sycl8_double sycl9_double sycl99_double ccl_double)
endif()
