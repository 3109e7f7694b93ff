#include "kvmprof/probe_child/dump_snapshot.h"

#include "kvmprof/guest/guest_counters.h"
#include "kvmprof/probe/client/task_snapshot.h"

#include "records/code_records.h"
#include "records/copy_records.h"
#include "records/mm_records.h"
#include "records/wait_records.h"

namespace kvmprof::probe::child {
namespace {

std::shared_ptr<guest::GuestTaskReader> require_task_reader(
    std::shared_ptr<const guest::LinuxKernel> kernel, MmRecords& maps, CopyRecords& copies,
    Diagnostics& diagnostics) {
  auto reader = guest::open_task_reader(std::move(kernel), maps, diagnostics, &copies);
  if (!reader) fail("cannot list the guest's tasks");
  return reader;
}

void add_running_tasks(const guest::GuestPlans& plans, std::span<const guest::VcpuState> vcpus,
                       uint64_t time, WaitRecords& samples, Diagnostics& diagnostics) {
  guest::GuestStackWalker walker(samples.settings().copy_size);
  guest::GuestStack stack;
  for (size_t index = 0; index < vcpus.size(); ++index) {
    walker.walk(plans, vcpus[index], samples.settings().max_frames, stack);
    if (stack.task) {
      samples.add_sample({.stack = stack, .waited = 1, .mm = walker.account_for_code(time).number},
                         time);
    } else {
      diagnostics.count(guest::kDumpedVcpuWithoutStack, index);
    }
  }
}

}  // namespace

ByteBuffer take_dump_snapshot(const std::shared_ptr<const guest::LinuxKernel>& kernel,
                              std::span<const guest::VcpuState> vcpus, guest::GuestUnwind unwind,
                              Diagnostics& diagnostics) {
  constexpr int kVmm = 1;  // a dump has none, and any pid will do
  const ProbeSampling event = snapshot_event();
  const clockid_t clock = event.attr.clock_id;
  ByteBuffer records;
  const RecordOutlet outlet = [&](Bytes more) { ByteWriter(records).bytes(more); };
  MmRecords maps(kVmm, clock, outlet);
  CopyRecords copies(kVmm, clock, outlet);
  WaitRecords samples(kVmm, event, true, outlet);

  const guest::GuestModules modules = guest::read_guest_modules(*kernel, diagnostics);
  const guest::GuestPlans plans{
      std::make_shared<guest::GuestUnwindPlan>(kernel->memory, kernel, modules, unwind),
      require_task_reader(kernel, maps, copies, diagnostics)};
  WatchReport report{.stack_method = std::string(guest_unwind_name(plans.stacks->method()))};
  CodeRecords(kVmm, report).add(*kernel);
  CodeRecords(kVmm, report).add(modules);
  encode_snapshot_code(kVmm, std::move(report), records);

  const uint64_t time = clock_time(clock);
  guest::survey_tasks(kernel, plans, samples.settings(), time, samples, diagnostics);
  add_running_tasks(plans, vcpus, time, samples, diagnostics);
  samples.flush();
  finish_copying(*plans.tasks, clock, guest::kSnapshotsPatienceNs);
  return std::exchange(records, {});
}

}  // namespace kvmprof::probe::child
