// How many threads Rollcast's kernels and copies use. Results never depend on it.
#pragma once

namespace rollcast {

// 0 restores the default: the processors that the calling thread may run on.
void set_num_threads(int count);
int get_num_threads();

}  // namespace rollcast
