#include "files/vdso_images.h"

#include <algorithm>

#include <fmt/core.h>

#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/elf/vdso.h"

namespace kvmprof::record {

void VdsoImages::synthesize_own() {
  const Bytes image = symbols::own_vdso();
  add(symbols::kVdsoName, sizeof(void*), {image.begin(), image.end()});
}

void VdsoImages::observe(const perfdata::MmapRecord& map) {
  constexpr uint64_t kLargest = uint64_t{1} << 20;
  if (!symbols::is_32_bit_vdso(map.path, map.start) || map.size > kLargest) return;
  if (std::ranges::count(images_, symbols::kVdso32Name, &Image::name) > 0) return;
  const UniqueFd memory = open_regular_file(fmt::format("/proc/{}/mem", map.tid));
  ByteBuffer bytes(map.size);
  if (memory && read_fully_at(memory.get(), bytes, map.start) == bytes.size()) {
    add(symbols::kVdso32Name, sizeof(uint32_t), std::move(bytes));
  }
}

void VdsoImages::add(std::string_view name, size_t word_size, ByteBuffer bytes) {
  const auto elf = symbols::ElfFile::from_bytes(bytes);
  if (!elf || elf->word_size() != word_size || elf->build_id().empty()) return;
  sink_.write_extension(
      perfdata::FileIdentity{.path = std::string(name), .inode = {}, .build_id = elf->build_id()});
  images_.push_back({.name = name, .build_id = elf->build_id(), .bytes = std::move(bytes)});
}

std::vector<perfdata::BuildIdEntry> VdsoImages::build_ids() const {
  std::vector<perfdata::BuildIdEntry> entries;
  entries.reserve(images_.size());
  for (const Image& image : images_) {
    entries.push_back({.build_id = image.build_id, .path = std::string(image.name)});
  }
  return entries;
}

void VdsoImages::save_new(BuildIdCacheWriter& cache) {
  for (; saved_ < images_.size(); ++saved_) {
    const Image& image = images_[saved_];
    cache.store(image.build_id, symbols::CachedFile::Vdso, symbols::kVdsoName, image.bytes);
  }
}

}  // namespace kvmprof::record
