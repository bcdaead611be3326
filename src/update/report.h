// An UpdateReport between ranks.
#pragma once

#include <span>

#include "base/wire.h"
#include "rollcast/parameter_server.h"

namespace rollcast {

void put_report(WireWriter& out, UpdateReport report);
UpdateReport get_report(WireReader& in);

// Gives `own` the whole job's counts and its longest pause. `all` has every rank's, its own too.
void merge_reports(UpdateReport& own, std::span<const Bytes> all);

}  // namespace rollcast
