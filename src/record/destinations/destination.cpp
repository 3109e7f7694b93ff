#include "destinations/destination.h"

#include "destinations/flight_recorder.h"
#include "destinations/rotating_writer.h"
#include "destinations/window_keeper.h"

namespace kvmprof::record {
namespace {

class FileDestination : public Destination {
 public:
  FileDestination(OutputFile& output, int compression_level, const perfdata::Metadata& metadata)
      : name_(output.name()),
        writer_(output.take_fd(), {name_, output.is_stream(), compression_level}, metadata) {}

  void write(Bytes records) final { writer_.write(records); }
  void finish_init() final { writer_.finish_init(); }
  void flush(RecordingContents& contents) override {
    writer_.flush();
    contents.save_in_background();  // in case of a SIGKILL
  }
  void finish(RecordingContents& contents) override {
    writer_.finish(contents.completed_metadata());
    contents.save_all_files();
  }
  perfdata::Writer* lasting_writer() override { return &writer_; }
  uint64_t size() const final { return writer_.size(); }
  std::string name() const final { return name_; }

 protected:
  std::string name_;
  perfdata::Writer writer_;
};

// Gets the time into its name when it is finished.
class StampedDestination : public FileDestination {
 public:
  StampedDestination(std::unique_ptr<FileSeries> series, OutputFile& output, int compression_level,
                     const perfdata::Metadata& metadata)
      : FileDestination(output, compression_level, metadata), series_(std::move(series)) {}

  void finish(RecordingContents& contents) override {
    FileDestination::finish(contents);
    series_->put_aside();
    name_ = series_->last_name();
  }

 private:
  std::unique_ptr<FileSeries> series_;
};

// The reader of a pipe looks for a program at its first sample, and cannot wait for the end.
class PipeDestination : public FileDestination {
 public:
  using FileDestination::FileDestination;

  void flush(RecordingContents& contents) override {
    contents.save_unreachable_files();
    FileDestination::flush(contents);
  }
  void finish(RecordingContents& contents) override {
    contents.save_unreachable_files();
    FileDestination::finish(contents);
  }
};

// A pipe that is never read again, so that nothing is saved for later.
class LiveDestination : public FileDestination {
 public:
  using FileDestination::FileDestination;

  void flush(RecordingContents& contents) override {
    contents.save_unreachable_files();
    writer_.flush();
  }
  void finish(RecordingContents& contents) override { flush(contents); }
  void abandon(RecordingContents& /*contents*/) override {}
  perfdata::Writer* lasting_writer() override { return nullptr; }
  bool wants_empty_rounds() const override { return true; }
};

}  // namespace

std::unique_ptr<Destination> make_destination(const RecordSettings& settings, OutputFile& output,
                                              const perfdata::Metadata& metadata,
                                              const Overwriting& overwriting,
                                              Diagnostics& diagnostics) {
  if (overwriting.is_wanted() && !settings.live)
    return std::make_unique<FlightRecorder>(settings, output, metadata, overwriting, diagnostics);
  if (settings.switching)
    return std::make_unique<RotatingWriter>(settings, output, metadata, diagnostics);
  const int level = settings.compression_level;
  const auto make_live_pipe = [&](const perfdata::Metadata& piped) {
    return std::make_unique<LiveDestination>(output, level, piped);
  };
  if (settings.window) return std::make_unique<WindowKeeper>(settings, metadata, make_live_pipe);
  if (settings.live) return make_live_pipe(metadata);
  if (auto series = make_series(settings, output, diagnostics))
    return std::make_unique<StampedDestination>(std::move(series), output, level, metadata);
  if (output.is_stream()) return std::make_unique<PipeDestination>(output, level, metadata);
  return std::make_unique<FileDestination>(output, level, metadata);
}

void encode_synthesized(const decltype(perfdata::Sideband::what)& what, uint64_t time,
                        const perfdata::Event& event, ByteBuffer& out) {
  const perfdata::SampleId origin{
      .pid = 0, .tid = 0, .time = time, .id = event.ids.front(), .cpu = 0};
  perfdata::encode_sideband({.id = origin, .what = what}, event.attr, out);
}

}  // namespace kvmprof::record
