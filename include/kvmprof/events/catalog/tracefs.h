#pragma once

#include <span>

#include "kvmprof/events/catalog/kernel_folders.h"
#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::events {

// Metadata::tracing_data for the tracepoints among `events`; empty when there are none.
ByteBuffer read_tracing_data(std::span<const perfdata::Event> events,
                             const KernelFolders& folders = {});

}  // namespace kvmprof::events
