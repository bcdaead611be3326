rollcast_double(cuda cuda .1 cuda.cpp)
rollcast_double(cuda nccl .2 nccl.cpp)
target_link_libraries(nccl_double PRIVATE cuda_double)

find_path(cuda_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
find_path(nccl_INCLUDE_DIR nccl.h HINTS ${cuda_INCLUDE_DIR})
if(cuda_INCLUDE_DIR AND nccl_INCLUDE_DIR)
  rollcast_use_vendor_headers(cuda FOLDERS ${cuda_INCLUDE_DIR} ${nccl_INCLUDE_DIR} DOUBLES cuda_double nccl_double)
endif()
