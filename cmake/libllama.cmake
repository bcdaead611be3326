# `./dev` has llama.cpp's project include this. llama-cpp-python forces the option on in the cache,
# which a plain variable overrides. Nothing here loads that library, and it is slow to compile.
set(LLAMA_BUILD_COMMON OFF)
