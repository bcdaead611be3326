# The GPU sampling kernels. Each is built wherever its compiler is found, by that compiler alone, into
# a module that the library loads at run time. -DROLLCAST_NVCC=OFF or -DROLLCAST_ICPX=OFF leaves one out.
find_program(ROLLCAST_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
find_program(ROLLCAST_ICPX icpx)

set(gpu ${PROJECT_SOURCE_DIR}/src/sampling/gpu)
set(kernel_flags -std=c++20 -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include)

function(rollcast_kernels name output source)
  set(output ${ROLLCAST_PACKAGE_DIR}/lib/${output})
  set(depfile ${CMAKE_CURRENT_BINARY_DIR}/${name}.d)
  add_custom_command(OUTPUT ${output} DEPENDS ${source} DEPFILE ${depfile} VERBATIM
    COMMAND ${ARGN} ${kernel_flags} -MD -MF ${depfile} ${source} -o ${output})
  add_custom_target(${name} ALL DEPENDS ${output})
  install(FILES ${output} DESTINATION lib)
endfunction()

if(ROLLCAST_NVCC)
  execute_process(COMMAND ${ROLLCAST_NVCC} --version OUTPUT_VARIABLE nvcc_version)
endif()
if(nvcc_version MATCHES "release (9|10|11)\\.")
  message(WARNING "The CUDA sampling kernels are left out, since ${ROLLCAST_NVCC} is older than 12")
elseif(ROLLCAST_NVCC)
  execute_process(COMMAND ${ROLLCAST_NVCC} --list-gpu-arch OUTPUT_VARIABLE known_architectures)
  # The bits match the CPU's only with no contraction, and with exact division and subnormals.
  set(flags --fatbin --expt-relaxed-constexpr --fmad=false --prec-div=true --ftz=false)
  list(APPEND flags --allow-unsupported-compiler)  # The host's compiler only preprocesses.
  foreach(architecture IN ITEMS 80 90 100)
    if(known_architectures MATCHES "compute_${architecture}\n")
      list(APPEND flags -gencode=arch=compute_${architecture},code=sm_${architecture})
    endif()
  endforeach()
  # Later GPUs compile this when they load it. It is left as text, which a test reads.
  list(APPEND flags -gencode=arch=compute_90,code=compute_90 --no-compress)
  if(CMAKE_COMPILE_WARNING_AS_ERROR)
    list(APPEND flags --Werror=all-warnings -Xptxas=--warn-on-spills,--warning-as-error)
  endif()
  rollcast_kernels(cuda_kernels rollcast_sampling.fatbin ${gpu}/cuda/kernels.cu ${ROLLCAST_NVCC} ${flags})
endif()

if(ROLLCAST_ICPX)
  # The same standard library as the rest, whose types the jobs are made of.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    foreach(question IN ITEMS libgcc-file-name sysroot)
      execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-${question}
        OUTPUT_VARIABLE ${question} OUTPUT_STRIP_TRAILING_WHITESPACE)
    endforeach()
    cmake_path(GET libgcc-file-name PARENT_PATH gcc)
    list(APPEND kernel_flags --gcc-install-dir=${gcc} --sysroot=${sysroot})
  endif()
  # icpx has fast math on by default, and lets a device's division be inexact.
  rollcast_kernels(sycl_kernels librollcast_sycl.so ${gpu}/sycl/kernels.cxx ${ROLLCAST_ICPX}
    -fsycl -shared -fPIC -O2 -DNDEBUG -Wall -Wno-pass-failed -Wno-overriding-option -fp-model=precise -ffp-contract=off -no-ftz
    -foffload-fp32-prec-div -fsycl-device-code-split=per_kernel)
endif()
