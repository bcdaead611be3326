rollcast_double(npu ascendcl "" acl.cpp acl_ipc.cpp)
rollcast_double(npu hccl "" hccl.cpp)
target_link_libraries(hccl_double PRIVATE ascendcl_double)
configure_file(npu-smi ${PROJECT_BINARY_DIR}/doubles/npu/npu-smi COPYONLY)

# A CANN toolkit has the headers, and so has the torch_npu folder of that package's wheel.
find_path(acl_INCLUDE_DIR acl/acl.h HINTS ENV ASCEND_HOME_PATH PATH_SUFFIXES include/third_party/acl/inc third_party/acl/inc include)
find_path(hccl_INCLUDE_DIR hccl/hccl.h HINTS ${acl_INCLUDE_DIR} ${acl_INCLUDE_DIR}/../../hccl/inc)
if(acl_INCLUDE_DIR AND hccl_INCLUDE_DIR)
  # The wheel's headers name each other from above third_party.
  string(REGEX REPLACE "/third_party/hccl/inc/?$" "" wheel_headers ${hccl_INCLUDE_DIR})
  rollcast_use_vendor_headers(npu FOLDERS ${acl_INCLUDE_DIR} ${hccl_INCLUDE_DIR} ${wheel_headers} DOUBLES ascendcl_double hccl_double)
endif()
