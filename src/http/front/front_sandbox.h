// What the HTTP process gives up before it reads a byte from a client. Unlike a probe, it does not
// run without: each function throws Error when the kernel refuses.
#pragma once

namespace kvmprof::http {

// Afterwards the process has no capabilities, is the user nobody if it had the right to become
// that, cannot be traced or dumped, and dies with its parent.
void give_up_privileges();

// Afterwards it can accept connections and use the descriptors that it has. It can open no file,
// make no socket or connection, and start or signal no process.
void filter_front_calls();

}  // namespace kvmprof::http
