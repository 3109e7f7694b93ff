#include "discover/vmm_command_line.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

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

// Shows `visit` each option's name, and a function that takes its value if it has one.
void for_each_option(std::string_view cmdline, auto visit) {
  take_until(cmdline, '\0');
  while (!cmdline.empty()) {
    std::string_view word = take_until(cmdline, '\0');
    if (!consume_prefix(word, "--") && !consume_prefix(word, "-")) continue;
    const bool attached = word.find('=') != std::string_view::npos;
    const std::string_view option = take_until(word, '=');
    visit(option, [&] { return attached ? word : take_until(cmdline, '\0'); });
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

struct QemuObject {
  std::string type, id;
  uint64_t size = 0;
};

// The value of -object: items, or JSON as libvirt gives it.
QemuObject parse_qemu_object(std::string text) {
  if (!text.starts_with('{')) {
    return {qemu_item(text, "qom-type=").value_or(split_qemu_items(text)[0]),
            qemu_item(text, "id=").value_or(""), size_item(text, "size=")};
  }
  // QEMU's JSON may have single quotes.
  if (text.find('"') == std::string::npos) std::ranges::replace(text, '\'', '"');
  nlohmann::json object = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) return {};
  const auto string_at = [&](const char* key) {
    const auto* const value = object[key].get_ptr<const std::string*>();
    return value ? *value : "";
  };
  const auto* const size = object["size"].get_ptr<const uint64_t*>();
  return {string_at("qom-type"), string_at("id"),
          size ? align_up(*size, guest::kGuestPageSize) : 0};
}

}  // namespace

StatedRam ram_from_command_line(std::string_view cmdline) {
  constexpr uint64_t kMebibyte = 1 << 20;
  StatedRam stated;
  uint64_t total = 0;
  std::map<std::string, uint64_t> backend_sizes;
  std::map<uint64_t, std::string> node_backends;
  for_each_option(cmdline, [&](std::string_view option, const auto& value) {
    if (option == "m") {
      const std::string_view items = value();
      total = size_from(qemu_item(items, "size=").value_or(split_qemu_items(items)[0]), kMebibyte);
    } else if (option == "memory") {
      total = size_item(value(), "size=");
    } else if (option == "machine" || option == "M") {
      if (const uint64_t limit = size_item(value(), "max-ram-below-4g=")) stated.below_4g = limit;
    } else if (option == "object") {
      const auto [type, id, size] = parse_qemu_object(std::string(value()));
      backend_sizes[id] = size;
      stated.encrypted |= type == "sev-guest" || type == "sev-snp-guest" || type == "tdx-guest";
    } else if (option == "numa") {
      const std::string_view items = value();
      const auto node = parse_integer(qemu_item(items, "nodeid=").value_or(""));
      if (const auto backend = qemu_item(items, "memdev=")) {
        node_backends[node.value_or(node_backends.size())] = *backend;
      }
    }
  });
  for (const auto& [node, backend] : node_backends) stated.blocks.push_back(backend_sizes[backend]);
  if (stated.blocks.empty()) stated.blocks = {total};
  std::erase(stated.blocks, 0);
  return stated;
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
}

}  // namespace kvmprof::kvm
