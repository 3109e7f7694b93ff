#include "discover/vmm_command_line.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "kvmprof/base/text.h"
#include "kvmprof/guest/x86/mmu/paging.h"

namespace kvmprof::kvm {
namespace {

// QEMU's "a,key=b", where a comma within an item is doubled.
std::vector<std::string> split_qemu_items(std::string_view text) {
  std::vector<std::string> items(1);
  while (!text.empty()) {
    if (consume_prefix(text, ",,")) {
      items.back() += ',';
    } else if (consume_prefix(text, ",")) {
      items.emplace_back();
    } else {
      items.back() += text.front();
      text.remove_prefix(1);
    }
  }
  return items;
}

std::optional<std::string> qemu_item(std::string_view text, std::string_view key) {
  for (const std::string& item : split_qemu_items(text)) {
    if (item.starts_with(key)) return item.substr(key.size());
  }
  return std::nullopt;
}

// The first item may leave out its "guest=".
std::optional<std::string> guest_name(std::string_view text) {
  if (auto name = qemu_item(text, "guest=")) return name;
  std::string first = split_qemu_items(text).front();
  if (first.find('=') != std::string::npos) return std::nullopt;
  return first;
}

// Shows `visit` each option's name, and a function that takes its next value, if it has one.
void for_each_option(std::string_view cmdline, auto visit) {
  take_until(cmdline, '\0');
  while (!cmdline.empty()) {
    std::string_view word = take_until(cmdline, '\0');
    if (!consume_prefix(word, "--") && !consume_prefix(word, "-")) continue;
    bool attached = word.find('=') != std::string_view::npos;
    const std::string_view option = take_until(word, '=');
    const bool takes_many = option == "memory-zone" || option == "disk";
    visit(option, [&] {
      if (std::exchange(attached, false)) return word;
      return takes_many && cmdline.starts_with('-') ? std::string_view()
                                                    : take_until(cmdline, '\0');
    });
  }
}

// "512", "262144k" or "1.5G", in whole pages. Zero for anything else.
uint64_t size_from(std::string_view text, uint64_t unit) {
  if (text.empty()) return 0;
  const size_t power = std::string_view("BKMGT").find(static_cast<char>(text.back() & ~' '));
  if (power != std::string_view::npos) {
    unit = uint64_t{1} << (10 * power);
    text.remove_suffix(1);
  }
  return align_up(parse_scaled(text, unit).value_or(0), guest::kGuestPageSize);
}

uint64_t size_item(std::string_view items, std::string_view key, uint64_t unit = 1) {
  return size_from(qemu_item(items, key).value_or(""), unit);
}

// The value of -object or -device: items, or JSON as libvirt gives it.
class QemuProperties {
 public:
  explicit QemuProperties(std::string_view text) : text_(text) {
    if (!text_.starts_with('{')) return;
    // QEMU's JSON may have single quotes.
    if (text_.find('"') == std::string::npos) std::ranges::replace(text_, '\'', '"');
    json_ = nlohmann::json::parse(std::exchange(text_, {}), nullptr, /*allow_exceptions=*/false);
  }

  // Among items, the first may go without its key.
  std::string type(const char* key) const {
    std::string named = text(key);
    return named.empty() ? split_qemu_items(text_)[0] : named;
  }

  std::string text(const char* key) const {
    const auto* const value = member<std::string>(key);
    return value ? *value : qemu_item(text_, std::string(key) + '=').value_or("");
  }

  uint64_t size(const char* key) const {
    if (const auto* const value = member<uint64_t>(key))
      return align_up(*value, guest::kGuestPageSize);
    const std::string item = qemu_item(text_, std::string(key) + '=').value_or("");
    return item.starts_with("0x") ? parse_hex(item).value_or(0) : size_from(item, 1);
  }

 private:
  // As among items, "file.driver" is a member's member.
  template <typename T>
  const T* member(std::string_view key) const {
    const nlohmann::json* value = &json_;
    while (!key.empty()) {
      const auto found = value->find(std::string(take_until(key, '.')));
      if (found == value->end()) return nullptr;
      value = &*found;
    }
    return value->get_ptr<const T*>();
  }

  std::string text_;
  nlohmann::json json_;
};

class RamOptions {
 public:
  void take(std::string_view option, const auto& value) {
    if (option == "m" || option == "mem") {
      const std::string_view items = value();
      total_ = size_from(qemu_item(items, "size=").value_or(split_qemu_items(items)[0]), 1 << 20);
      stated_.may_grow = qemu_item(items, "maxmem=").has_value();
    } else if (option == "memory") {
      total_ = size_item(value(), "size=");
    } else if (option == "memory-zone") {
      for (std::string_view zone = value(); !zone.empty(); zone = value())
        stated_.blocks.push_back(size_item(zone, "size="));
    } else if (option == "platform") {
      const std::string_view items = value();
      stated_.encrypted |= qemu_item(items, "tdx=") == "on" || qemu_item(items, "sev_snp=") == "on";
    } else if (option == "machine" || option == "M") {
      if (const uint64_t limit = size_item(value(), "max-ram-below-4g=")) stated_.below_4g = limit;
    } else if (option == "object") {
      take_object(QemuProperties(value()));
    } else if (option == "device") {
      take_device(QemuProperties(value()));
    } else if (option == "numa") {
      take_node(value());
    }
    stated_.is_qemu |=
        option == "machine" || option == "M" || option == "accel" || option == "enable-kvm";
  }

  StatedRam finish() && {
    for (const auto& [node, backend] : node_backends_)
      stated_.blocks.push_back(backend_sizes_[backend]);
    if (stated_.blocks.empty()) stated_.blocks = {total_};
    std::erase(stated_.blocks, 0);
    for (const auto& [backend, address] : devices_)
      stated_.devices.push_back({backend_sizes_[backend], address});
    return std::move(stated_);
  }

 private:
  void take_object(const QemuProperties& object) {
    const std::string type = object.type("qom-type");
    backend_sizes_[object.text("id")] = object.size("size");
    stated_.encrypted |= type == "sev-guest" || type == "sev-snp-guest" || type == "tdx-guest";
  }

  void take_device(const QemuProperties& device) {
    const std::string type = device.type("driver");
    if (type == "pc-dimm" || type == "nvdimm") {
      devices_.emplace_back(device.text("memdev"), device.size("addr"));
    } else if (type == "virtio-mem-pci" || type == "virtio-pmem-pci") {
      devices_.emplace_back(device.text("memdev"), device.size("memaddr"));
    }
  }

  void take_node(std::string_view items) {
    const auto node = parse_integer(qemu_item(items, "nodeid=").value_or(""));
    if (const auto backend = qemu_item(items, "memdev=")) {
      node_backends_[node.value_or(node_backends_.size())] = *backend;
    }
  }

  StatedRam stated_;
  uint64_t total_ = 0;
  std::map<std::string, uint64_t> backend_sizes_;
  std::map<uint64_t, std::string> node_backends_;
  std::vector<std::pair<std::string, uint64_t>> devices_;  // each one's backend and address
};

class DiskOptions {
 public:
  void take(std::string_view option, const auto& value) {
    if (option == "drive") {
      const QemuProperties drive(value());
      if (drive.text("media") == "cdrom" || drive.text("if") == "pflash") return;
      add(drive.text("file"), drive.text("format"));
    } else if (option.size() == 3 && option.starts_with("hd")) {
      add(std::string(value()), "");
    } else if (option == "disk") {
      for (std::string_view disk = value(); !disk.empty(); disk = value())
        add(qemu_item(disk, "path=").value_or(""), qemu_item(disk, "image_type=").value_or(""));
    } else if (option == "blockdev") {
      const QemuProperties node(value());
      nodes_.emplace(node.text("node-name"), node);
    } else if (option == "device") {
      const QemuProperties device(value());
      if (!device.type("driver").ends_with("-cd")) attached_.push_back(device.text("drive"));
    }
  }

  std::vector<VmDisk> finish() && {
    for (const std::string& name : attached_) {
      if (!name.empty() && nodes_.contains(name)) follow(&nodes_.at(name));
    }
    return std::move(disks_);
  }

 private:
  void add(std::string path, std::string format) {
    if (!path.empty()) disks_.push_back({std::move(path), std::move(format)});
  }

  // A node's "file" is the name of the next one, or that node itself.
  void follow(const QemuProperties* node) {
    constexpr int kMaxNodes = 8;
    std::string prefix;
    std::string format = "raw";
    const auto text = [&](const char* key) { return node->text((prefix + key).c_str()); };
    for (int step = 0; step < kMaxNodes; ++step) {
      const std::string driver = text("driver");
      if (driver == "file" || driver == "host_device") return add(text("filename"), format);
      if (driver != "raw" && driver != "throttle" && driver != "copy-on-read") format = driver;
      if (const auto next = nodes_.find(text("file"));
          next != nodes_.end() && !next->first.empty()) {
        node = &next->second;
        prefix.clear();
      } else {
        prefix += "file.";
      }
    }
  }

  std::vector<VmDisk> disks_;
  std::map<std::string, QemuProperties> nodes_;
  std::vector<std::string> attached_;  // the nodes that devices use
};

}  // namespace

std::vector<VmDisk> disks_from_command_line(std::string_view cmdline) {
  DiskOptions options;
  for_each_option(cmdline,
                  [&](std::string_view option, const auto& value) { options.take(option, value); });
  return std::move(options).finish();
}

StatedRam ram_from_command_line(std::string_view cmdline) {
  RamOptions options;
  for_each_option(cmdline,
                  [&](std::string_view option, const auto& value) { options.take(option, value); });
  return std::move(options).finish();
}

void identify_from_command_line(std::string_view cmdline, Vm& vm) {
  std::string id;  // Firecracker's name, and the number of a Proxmox VM
  for_each_option(cmdline, [&](std::string_view option, const auto& value) {
    if (option == "name") {
      vm.name = guest_name(value()).value_or(vm.name);
    } else if (option == "id") {
      id = value();
    } else if (option == "uuid") {
      vm.uuid = value();
    } else if (option == "smbios") {
      vm.uuid = qemu_item(value(), "uuid=").value_or(vm.uuid);
    }
  });
  if (vm.name.empty()) vm.name = id;
  vm.vmid = id;
}

}  // namespace kvmprof::kvm
