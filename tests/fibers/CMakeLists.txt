add_library(fiber_scheduler OBJECT scheduler.cpp)
target_compile_options(fiber_scheduler PRIVATE -fno-sanitize=all)

# The kernels for the CUDA double, and again under ThreadSanitizer.
add_library(fiber_kernels OBJECT kernels.cpp)
foreach(target IN ITEMS fiber_scheduler fiber_kernels)
  target_include_directories(${target} PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${target} PUBLIC rollcast_internal hwy::hwy)
  target_compile_options(${target} PRIVATE -fno-strict-aliasing)
endforeach()

if(CMAKE_CXX_FLAGS_RELEASE MATCHES "-fsanitize")
  return()
endif()
add_executable(fiber_tests fiber_test.cpp kernels.cpp)
target_link_libraries(fiber_tests PRIVATE fiber_scheduler rollcast GTest::gmock_main)
target_link_options(fiber_tests PRIVATE -fsanitize=thread)
target_compile_definitions(fiber_tests PRIVATE ROLLCAST_KERNELS_FOLDER="${PROJECT_SOURCE_DIR}/src/sampling/gpu/kernels")
# Fibers share the sanitizer's threads, whose call stacks it therefore cannot follow.
target_compile_options(fiber_tests PRIVATE -fsanitize=thread -fno-strict-aliasing -g1
  $<$<CXX_COMPILER_ID:GNU>:--param=tsan-instrument-func-entry-exit=0>)
add_test(NAME kernels_on_fibers COMMAND fiber_tests --gtest_brief=1)
