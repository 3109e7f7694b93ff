// Samples with names, made by hand, for tests of what comes after the resolver.
#pragma once

#include <linux/perf_event.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "kvmprof/resolve/sample_sink.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof {

struct FakeSample {
  // Innermost first: "function" or "dso!function". "dso!" is code with no name. The default DSO is
  // "app"; one that starts with "[kernel" or "[guest.kernel" is a kernel, and "[JIT" is JIT code.
  std::vector<std::string> stack = {"main"};
  std::string comm = "app";  // empty for a thread with no name
  int32_t pid = 10;          // VMs have their own: 200, 201 and so on
  int32_t tid = 10;
  std::string vm;  // its name; empty for the host
  int32_t vcpu = -1;
  int32_t guest_pid = -1;
  int32_t guest_tid = -1;
  int32_t cpu = 0;
  uint64_t time = 0;  // by default, a millisecond after the sample before, starting at one second
  uint64_t period = 1;
  size_t event = 0;
  uint64_t offset = 0;  // in the innermost function
  ByteBuffer raw;
};

// FakeSamples samples;
// samples.add({.stack = {"read", "main"}}, 3).add({.stack = {"[guest.kernel.kallsyms]!idle"}, .vm =
// "web1"}); Profile profile(..., samples.store()); samples.run(profile);
class FakeSamples : public resolve::SampleStream {
 public:
  static constexpr uint64_t kFunctionSize = 0x100;

  explicit FakeSamples(const std::vector<std::string>& events = {"cycles"}) {
    for (const std::string& name : events) {
      metadata.events.push_back(
          {.attr = {.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                                   PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN},
           .name = name,
           .leader = metadata.events.size()});
    }
  }

  FakeSamples& add(FakeSample sample, size_t times = 1) {
    for (const std::string& frame : sample.stack) {
      const auto [dso, function] = split_frame(frame);
      functions_[dso].try_emplace(function, kFunctionSize * (functions_[dso].size() + 1));
    }
    for (const bool has_time = sample.time != 0; times > 0; --times) {
      now_ = sample.time = has_time ? sample.time : now_ + 1'000'000;
      samples_.push_back(sample);
    }
    return *this;
  }

  resolve::SymbolStore& store() override { return *store_; }
  const std::shared_ptr<resolve::SymbolStore>& epoch() const { return store_; }

  // May be called again, but every function must have been in a sample before the first call.
  void run(resolve::SampleSink& sink) override {
    for (const FakeSample& sample : samples_) {
      if (!sink.has_enough()) deliver(sample, sink);
    }
  }

  perfdata::Metadata metadata;
  Diagnostics diagnostics;

 private:
  static std::pair<std::string, std::string> split_frame(const std::string& frame) {
    const size_t mark = frame.find('!');
    if (mark == std::string::npos) return {"app", frame};
    return {frame.substr(0, mark), frame.substr(mark + 1)};
  }

  const resolve::RecordedVm* vm_of(const FakeSample& sample) {
    if (sample.vm.empty()) return nullptr;
    const int32_t pid = vmm_pids_.try_emplace(sample.vm, 200 + vmm_pids_.size()).first->second;
    store_->vm_lives().apply({.pid = pid, .name = sample.vm}, sample.time);
    return &store_->vm_lives().run_by(pid, sample.tid);
  }

  const resolve::Dso* dso_called(const std::string& name, const resolve::RecordedVm* vm) {
    using Kind = resolve::Dso::Kind;
    const resolve::Dso*& dso = dsos_[name];
    if (dso) return dso;
    const Kind kind = perfdata::is_kernel_image(name) ? Kind::Kernel
                      : name.starts_with("[JIT")      ? Kind::Jit
                                                      : Kind::File;
    const auto shared = std::make_shared<const std::string>(name);
    const resolve::Dso::Description description{.kind = kind,
                                                .path = shared,
                                                .short_name = shared,
                                                .machine = vm ? vm->id : resolve::MachineId::Host};
    const auto load = [functions = functions_[name]] {
      symbols::SymbolTableBuilder builder;
      for (const auto& [function, start] : functions) {
        if (!function.empty())
          builder.add(start, kFunctionSize, builder.keep(function), symbols::Binding::Global);
      }
      return resolve::Dso::Contents{
          .symbols = {std::make_shared<const symbols::SymbolTable>(std::move(builder).build())}};
    };
    return dso = store_->keep(std::make_shared<resolve::Dso>(description, load));
  }

  resolve::Frame frame_of(const std::string& text, const resolve::RecordedVm* vm) {
    using enum perfdata::CpuMode;
    const auto [dso, function] = split_frame(text);
    const bool in_kernel = perfdata::is_kernel_image(dso);
    return {dso_called(dso, vm), functions_[dso][function],
            vm ? (in_kernel ? GuestKernel : GuestUser) : (in_kernel ? Kernel : User)};
  }

  void deliver(const FakeSample& sample, resolve::SampleSink& sink) {
    const resolve::RecordedVm* const vm = vm_of(sample);
    resolve::Stacks& stacks = store_->stacks();
    resolve::StackTop top;
    resolve::StackId stack = resolve::StackId::Empty;
    for (size_t depth = sample.stack.size(); depth-- > 0;) {
      resolve::Frame frame = frame_of(sample.stack[depth], vm);
      if (depth == 0) frame.dso_offset += sample.offset;
      stack = stacks.tops.intern(top = {stack, stacks.frames.intern(frame)});
    }
    perfdata::Sample fields{{.pid = vm ? vm->pid : sample.pid,
                             .tid = sample.tid,
                             .time = sample.time,
                             .cpu = sample.cpu}};
    fields.mode = stacks.frames[top.frame].mode;
    fields.ip = stacks.frames[top.frame].dso_offset;
    fields.period = sample.period;
    fields.raw = sample.raw;
    resolve::CommHistory& comms = store_->comm_history();
    const Name comm =
        sample.comm.empty() ? comms.placeholder(sample.tid) : comms.intern(sample.comm);
    sink.on_sample({fields,
                    sample.event,
                    sample.period,
                    {.comm = comm,
                     .vm = vm,
                     .vcpu = sample.vcpu,
                     .guest_pid = sample.guest_pid,
                     .guest_tid = sample.guest_tid,
                     .owner = vm,
                     .side = vm ? resolve::Side::Guest : resolve::Side::HostUser},
                    top.frame,
                    stack});
  }

  Workers workers_{1};
  std::shared_ptr<resolve::SymbolStore> store_ = std::make_shared<resolve::SymbolStore>(
      metadata, resolve::NamingSettings(), workers_, diagnostics);
  std::map<std::string, std::map<std::string, uint64_t>> functions_;  // their starts, by DSO
  std::map<std::string, const resolve::Dso*> dsos_;
  std::map<std::string, int32_t> vmm_pids_;
  std::vector<FakeSample> samples_;
  uint64_t now_ = 999'000'000;
};

}  // namespace kvmprof
