#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "kvmprof/base/os/shared_library.h"

// Linking to the library would have it, libxml2 and ICU loaded at every start of kvmprof.
#define LIBARCHIVE(name) SharedLibrary("libarchive.so.13").function<decltype(name)>(#name)
