// Gives engines that an update has left mixed the version that they had before.
#pragma once

#include "push/fleet.h"

namespace rollcast {

// `metas` are that version's, and the options have its name. Returns why an engine is left out.
std::optional<Error> restore(Fleet& fleet, const Metas& metas, const UpdateOptions& options);

}  // namespace rollcast
