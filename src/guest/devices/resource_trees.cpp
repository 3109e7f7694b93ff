#include "kvmprof/guest/devices/resource_trees.h"

#include "kernel/struct_reader.h"
#include "memory/recent_pages.h"
#include "x86/linux/kernel_variables.h"

namespace kvmprof::guest {
namespace {

constexpr size_t kMostResources = 4096;
constexpr size_t kDeepestResource = 16;
constexpr size_t kResourcePageReads = 8192;
constexpr size_t kLongestResourceName = 64;

// struct resource is as in Linux 4.6: start, end, name, flags, desc, parent, sibling and child.
class ResourceWalk {
 public:
  ResourceWalk(const LinuxKernel& kernel, uint32_t address_size)
      : pages_(*kernel.memory, kResourcePageReads),
        reader_(pages_, kernel),
        address_size_(address_size) {}

  bool is_root(GuestVirtual node, std::string_view name) {
    const bool fits = name_of(node) == name && link(node, kParent) == GuestVirtual();
    return reader_.take_ok() && fits;
  }

  bool list_children(GuestVirtual parent, std::vector<KernelResource>& out, size_t depth = 0) {
    for (GuestVirtual node = link(parent, kChild); node != GuestVirtual();
         node = link(node, kSibling)) {
      if (out.size() == kMostResources || depth == kDeepestResource) return false;
      if (link(node, kParent) != parent) return false;
      out.push_back({.first = reader_.value(node, {0, address_size_}),
                     .last = reader_.value(node, {address_size_, address_size_}),
                     .name = name_of(node)});
      if (!list_children(node, out, depth + 1)) return false;
    }
    return reader_.ok();
  }

 private:
  // The words of a struct resource, after its two addresses.
  static constexpr uint64_t kName = 0, kParent = 3, kSibling = 4, kChild = 5;

  GuestVirtual link(GuestVirtual node, uint64_t word) {
    return GuestVirtual(reader_.word(node, {.offset = 2 * address_size_}, word));
  }

  // The page after a name's need not be mapped.
  std::string name_of(GuestVirtual node) {
    const GuestVirtual text = link(node, kName);
    if (text == GuestVirtual()) return {};
    const size_t in_page =
        std::min<size_t>(kLongestResourceName, kGuestPageSize - (text.value % kGuestPageSize));
    const std::string start = reader_.text(text, in_page);
    return start.size() < in_page ? start : reader_.text(text, kLongestResourceName);
  }

  RecentPages pages_;
  StructReader reader_;
  uint32_t address_size_;
};

// The root of the ports spans 0 to 0xffff.
std::vector<GuestVirtual> possible_port_roots(const LinuxKernel& kernel, uint32_t address_size) {
  if (const auto address = kernel.address_of("ioport_resource")) return {*address};
  std::string span(size_t{2} * address_size, '\0');
  span.replace(address_size, 2, "\xff\xff");
  return search_kernel_data(kernel, span);
}

// The two roots are defined side by side.
std::vector<GuestVirtual> possible_memory_roots(const LinuxKernel& kernel, GuestVirtual ports) {
  if (const auto address = kernel.address_of("iomem_resource")) return {*address};
  constexpr uint64_t kFarthest = 256;
  std::vector<GuestVirtual> places;
  for (uint64_t offset = 0; offset <= 2 * kFarthest; offset += kernel.word_size) {
    places.push_back(ports - kFarthest + offset);
  }
  return places;
}

}  // namespace

ResourceTrees::ResourceTrees(std::shared_ptr<const LinuxKernel> kernel)
    : kernel_(std::move(kernel)), roots_(find_roots(sizeof(uint64_t))) {
  // Without PAE, physical addresses have 32 bits.
  if (!roots_ && kernel_->word_size == sizeof(uint32_t)) roots_ = find_roots(sizeof(uint32_t));
}

std::optional<ResourceTrees::Roots> ResourceTrees::find_roots(uint32_t address_size) const {
  ResourceWalk walk(*kernel_, address_size);
  for (const GuestVirtual ports : possible_port_roots(*kernel_, address_size)) {
    if (!walk.is_root(ports, "PCI IO")) continue;
    for (const GuestVirtual memory : possible_memory_roots(*kernel_, ports)) {
      if (walk.is_root(memory, "PCI mem")) return Roots{ports, memory, address_size};
    }
  }
  return std::nullopt;
}

std::optional<ResourceTrees::Listing> ResourceTrees::read() const {
  if (!roots_) return std::nullopt;
  ResourceWalk walk(*kernel_, roots_->address_size);
  Listing listing;
  if (!walk.list_children(roots_->ports, listing.ports) ||
      !walk.list_children(roots_->memory, listing.memory)) {
    return std::nullopt;
  }
  return listing;
}

}  // namespace kvmprof::guest
