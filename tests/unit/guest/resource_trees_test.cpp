#include "kvmprof/guest/devices/resource_trees.h"

#include <gtest/gtest.h>

#include "kernel_image.h"

namespace kvmprof::guest {
namespace {

// Its kallsyms has no symbol for either root.
class ResourceKernel {
 public:
  enum Word : uint8_t { NameWord = 0, ParentWord = 3, SiblingWord = 4, ChildWord = 5 };

  ResourceKernel(KernelRecipe recipe, size_t address_size)
      : image_(*ram_, std::move(recipe)), address_size_(address_size) {}

  // Gives its place in the image.
  uint64_t add(uint64_t parent, uint64_t first, uint64_t last, std::string_view name) {
    const uint64_t node = std::exchange(next_, next_ + kNodeSize);
    ram_->write_word(image_.physical + node, first, address_size_);
    ram_->write_word(image_.physical + node + address_size_, last, address_size_);
    ram_->write(image_.physical + node + kNameOffset, as_bytes(name));
    link(node, NameWord, node + kNameOffset);
    if (parent == 0) return node;
    link(node, ParentWord, parent);
    const uint64_t elder = std::exchange(youngest_[parent], node);
    elder == 0 ? link(parent, ChildWord, node) : link(elder, SiblingWord, node);
    return node;
  }

  void link(uint64_t node, Word word, uint64_t target) {
    ram_->write_word(image_.physical + node + (2 * address_size_) + (word * image_.word_size),
                     (image_.start + target).value, image_.word_size);
  }

  std::optional<ResourceTrees::Listing> read() const {
    return ResourceTrees(LinuxKernel::open(ram_, {.address = image_.vmcoreinfo})).read();
  }

 private:
  static constexpr uint64_t kNodeSize = 128;
  static constexpr uint64_t kNameOffset = 64;

  std::shared_ptr<SparseRam> ram_ = std::make_shared<SparseRam>();
  KernelImage image_;
  size_t address_size_;
  uint64_t next_ = 0x110000;
  std::map<uint64_t, uint64_t> youngest_;  // by parent
};

TEST(ResourceTrees, AreFoundWithoutSymbolsForEachWordSize) {
  using enum PageTables::Format;
  for (const auto& [paging, address_size] : {std::pair(FourLevel, 8U), {Pae, 8U}, {TwoLevel, 4U}}) {
    ResourceKernel kernel({.paging = paging,
                           .addresses = KernelRecipe::Addresses::FromBase,
                           .alignment = paging == FourLevel ? 8U : 4U},
                          address_size);
    const uint64_t memory = kernel.add(0, 0, UINT32_MAX, "PCI mem");
    const uint64_t ports = kernel.add(0, 0, 0xffff, "PCI IO");
    kernel.add(kernel.add(ports, 0, 0xcf7, "PCI Bus 0000:00"), 0x3f8, 0x3ff, "serial");
    kernel.add(ports, 0xcf8, 0xcff, "PCI conf1");
    kernel.add(memory, 0xfec0'0000, 0xfec0'03ff, "IOAPIC 0");
    const ResourceTrees::Listing expected{.ports = {{0, 0xcf7, "PCI Bus 0000:00"},
                                                    {0x3f8, 0x3ff, "serial"},
                                                    {0xcf8, 0xcff, "PCI conf1"}},
                                          .memory = {{0xfec0'0000, 0xfec0'03ff, "IOAPIC 0"}}};
    EXPECT_EQ(kernel.read(), expected) << address_size;
  }
}

TEST(ResourceTrees, LoopsAndStrayPointersGiveNothing) {
  using enum ResourceKernel::Word;
  for (const auto& [word, distance] :
       {std::pair(SiblingWord, 0U), {ChildWord, 0U}, {ParentWord, 0U}, {NameWord, 1U << 28}}) {
    ResourceKernel kernel({}, 8);
    kernel.add(0, 0, UINT32_MAX, "PCI mem");
    const uint64_t serial = kernel.add(kernel.add(0, 0, 0xffff, "PCI IO"), 0x3f8, 0x3ff, "serial");
    ASSERT_TRUE(kernel.read());
    kernel.link(serial, word, serial + distance);
    EXPECT_FALSE(kernel.read()) << word;
  }
}

}  // namespace
}  // namespace kvmprof::guest
