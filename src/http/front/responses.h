// Each function queues a response on a connection, with the headers that keep it from other sites.
#pragma once

#include "front/admission.h"
#include "front/libmicrohttpd.h"
#include "front_protocol.h"

namespace kvmprof::http {

// Whether compressing pays.
bool is_compressible(const FrontReply& reply);

MHD_Result queue_reply(const Microhttpd& mhd, MHD_Connection* connection, FrontReply reply,
                       bool compresses);
MHD_Result queue_refusal(const Microhttpd& mhd, MHD_Connection* connection,
                         const HttpRefusal& refusal);

}  // namespace kvmprof::http
