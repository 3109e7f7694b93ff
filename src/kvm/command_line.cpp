#include "command_line.h"

#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/text.h"

namespace kvmprof {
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

}  // namespace

void identify_from_command_line(std::string_view cmdline, Vm& vm) {
  std::string id;  // Firecracker's name, and the number of a Proxmox VM
  take_until(cmdline, '\0');
  while (!cmdline.empty()) {
    std::string_view word = take_until(cmdline, '\0');
    if (!consume_prefix(word, "--") && !consume_prefix(word, "-")) continue;
    const bool attached = word.find('=') != std::string_view::npos;
    const std::string_view option = take_until(word, '=');
    const auto value = [&] { return attached ? word : take_until(cmdline, '\0'); };
    if (option == "name") {
      vm.name = guest_name(value()).value_or(vm.name);
    } else if (option == "id") {
      id = value();
    } else if (option == "uuid") {
      vm.uuid = value();
    } else if (option == "smbios") {
      vm.uuid = qemu_item(value(), "uuid=").value_or(vm.uuid);
    }
  }
  if (vm.name.empty()) vm.name = id;
}

}  // namespace kvmprof
