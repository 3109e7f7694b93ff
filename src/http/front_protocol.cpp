#include "front_protocol.h"

#include <algorithm>
#include <climits>

#include "kvmprof/base/overloaded.h"

#include "socket_address.h"

namespace kvmprof::http {
namespace {

enum class ReportKind : uint8_t { Ready = 1, Failed, Request, Abandoned };

void write_text(ByteWriter& out, std::string_view text) {
  out.u32(static_cast<uint32_t>(text.size()));
  out.bytes(as_bytes(text));
}

std::string read_text(ByteReader& in) { return std::string(as_text(in.bytes(in.u32()))); }

void write_request(ByteWriter& out, const Request& request) {
  out.u64(static_cast<uint64_t>(request.id));
  write_text(out, request.path);
  write_text(out, request.authority);
  for (const auto& [name, value] : request.parameters) {
    write_text(out, name);
    write_text(out, value);
  }
}

Request read_request(ByteReader& in) {
  Request request{.id = RequestId{in.u64()}};
  request.path = read_text(in);
  request.authority = read_text(in);
  while (!in.at_end() && request.parameters.size() < kMostParameters) {
    std::string name = read_text(in);
    request.parameters.emplace_back(std::move(name), read_text(in));
  }
  if (!request.path.starts_with('/') || !host_of_authority(request.authority)) in.fail();
  return request;
}

FrontReport read_report(ByteReader& in) {
  switch (static_cast<ReportKind>(in.u8())) {
    case ReportKind::Ready:
      return FrontReady{};
    case ReportKind::Failed:
      return FrontFailed{read_text(in)};
    case ReportKind::Request:
      return read_request(in);
    case ReportKind::Abandoned:
      return RequestAbandoned{RequestId{in.u64()}};
  }
  in.fail();
  return {};
}

}  // namespace

// A chain of certificates may not fit into a packet, so the setup travels as its file.
Packet encode_setup(const FrontSetup& setup) {
  ByteBuffer bytes;
  ByteWriter out(bytes);
  out.bytes(bytes_of(setup.limits));
  out.u64(setup.first_request);
  for (const std::string* text : {&setup.token, &setup.certificate, &setup.key, &setup.tls_files})
    write_text(out, *text);
  for (const uid_t user : setup.users) out.u32(user);

  Packet packet{.file = make_body()};
  ByteWriter(packet.bytes).u64(bytes.size());
  if (!write_fully(packet.file.get(), bytes)) fail_errno("cannot set up the HTTP process");
  return packet;
}

FrontSetup decode_setup(const Packet& packet) {
  ByteBuffer bytes(ByteReader(packet.bytes).u64());
  if (bytes.size() < sizeof(FrontLimits) ||
      read_fully_at(packet.file.get(), bytes, 0) != bytes.size()) {
    fail("the HTTP process got no settings");
  }
  ByteReader in(bytes);
  FrontSetup setup;
  std::ranges::copy(in.bytes(sizeof setup.limits), mutable_bytes_of(setup.limits).begin());
  setup.first_request = in.u64();
  for (std::string* text : {&setup.token, &setup.certificate, &setup.key, &setup.tls_files})
    *text = read_text(in);
  while (in.remaining() >= sizeof(uid_t)) setup.users.push_back(in.u32());
  return setup;
}

Packet encode_reply(FrontReply reply) {
  Packet packet{.file = std::move(reply.answer.body), .file_size = reply.size};
  ByteWriter out(packet.bytes);
  out.u64(static_cast<uint64_t>(reply.id));
  out.u64(reply.size);
  out.u32(reply.answer.status);
  write_text(out, reply.answer.content_type);
  write_text(out, std::string_view(reply.answer.file_name).substr(0, NAME_MAX));
  return packet;
}

FrontReply decode_reply(Packet packet) {
  ByteReader in(packet.bytes);
  FrontReply reply{.id = RequestId{in.u64()}};
  reply.size = in.u64();
  reply.answer.status = in.u32();
  reply.answer.content_type = read_text(in);
  reply.answer.file_name = read_text(in);
  reply.answer.body = std::move(packet.file);
  return reply;
}

Packet encode_report(const FrontReport& report) {
  Packet packet;
  ByteWriter out(packet.bytes);
  const auto begin = [&](ReportKind kind) { out.u8(static_cast<uint8_t>(kind)); };
  std::visit(Overloaded{[&](const FrontReady&) { begin(ReportKind::Ready); },
                        [&](const FrontFailed& failed) {
                          begin(ReportKind::Failed);
                          write_text(out, failed.message);
                        },
                        [&](const Request& request) {
                          begin(ReportKind::Request);
                          write_request(out, request);
                        },
                        [&](const RequestAbandoned& abandoned) {
                          begin(ReportKind::Abandoned);
                          out.u64(static_cast<uint64_t>(abandoned.id));
                        }},
             report);
  return packet;
}

std::optional<FrontReport> decode_report(Bytes bytes) {
  ByteReader in(bytes);
  FrontReport report = read_report(in);
  if (!in.ok() || !in.at_end()) return std::nullopt;
  return report;
}

}  // namespace kvmprof::http
