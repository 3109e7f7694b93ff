#pragma once

namespace kvmprof::inline base {

// Raises the soft limit on open files to the hard one. The usual 1024 is there for select().
void raise_descriptor_limit();

}  // namespace kvmprof::inline base
