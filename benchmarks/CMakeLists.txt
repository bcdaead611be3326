file(GLOB update_sources CONFIGURE_DEPENDS updates/*.cpp)
add_executable(bench_updates ${update_sources})
set_target_properties(bench_updates PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(bench_updates PRIVATE rollcast rollcast_internal rollcast_simulator CLI11::CLI11)

if(ROLLCAST_PYTHON AND TARGET llama)
  nanobind_add_module(sampling_peers NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN rollcast
    sampling_peers.cpp floor.cpp ${PROJECT_SOURCE_DIR}/python/bindings/arrays.cpp)
  target_include_directories(sampling_peers PRIVATE . ${PROJECT_SOURCE_DIR}/python/bindings)
  target_link_libraries(sampling_peers PRIVATE rollcast rollcast_internal hwy::hwy llama)
  set_target_properties(sampling_peers PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python)
endif()
