#include "fabric/redirect.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <span>

// NOLINTBEGIN(*-int-to-ptr,*-union-access): ELF gives addresses as numbers, in unions
namespace yonder::fabric {
namespace {

/// The ELF tables of one loaded library.
class Image {
 public:
  Image(const link_map& map, WrapperFor wrapper_for) : map_(map), wrapper_for_(wrapper_for) {
    dl_iterate_phdr(&note_sealed_pages, this);
  }

  /// `table` and `size` are the tags of one list of relocations.
  void redirect(Elf64_Sxword table, Elf64_Sxword size) const {
    const auto* symbols = pointer<Elf64_Sym>(DT_SYMTAB);
    const auto* names = pointer<char>(DT_STRTAB);
    for (const Elf64_Rela& entry :
         std::span(pointer<Elf64_Rela>(table), value(size) / sizeof(Elf64_Rela))) {
      const Elf64_Sym& symbol = symbols[ELF64_R_SYM(entry.r_info)];
      void* wrapper = symbol.st_shndx == SHN_UNDEF ? wrapper_for_(names + symbol.st_name) : nullptr;
      if (wrapper != nullptr) {
        store(map_.l_addr + entry.r_offset, wrapper);
      }
    }
  }

 private:
  static std::uintptr_t page_of(std::uintptr_t address) {
    return address - address % static_cast<std::uintptr_t>(getpagesize());
  }

  static int note_sealed_pages(dl_phdr_info* object, std::size_t /*size*/, void* image) {
    auto& self = *static_cast<Image*>(image);
    if (object->dlpi_addr != self.map_.l_addr) {
      return 0;
    }
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type == PT_GNU_RELRO) {
        self.sealed_begin_ = page_of(object->dlpi_addr + segment.p_vaddr);
        self.sealed_end_ = page_of(object->dlpi_addr + segment.p_vaddr + segment.p_memsz);
      }
    }
    return 1;
  }

  [[nodiscard]] std::uintptr_t value(Elf64_Sxword tag) const {
    const auto* entry = map_.l_ld;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag) {
      ++entry;
    }
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
  }

  /// Some loaders have added the load address already, and some have not.
  template <typename T>
  [[nodiscard]] const T* pointer(Elf64_Sxword tag) const {
    const std::uintptr_t address = value(tag);
    return reinterpret_cast<const T*>(address < map_.l_addr ? map_.l_addr + address : address);
  }

  void store(std::uintptr_t address, void* function) const {
    const bool sealed = address >= sealed_begin_ && address < sealed_end_;
    auto* const page = reinterpret_cast<void*>(page_of(address));
    if (sealed && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) {
      return;
    }
    __atomic_store_n(reinterpret_cast<void**>(address), function, __ATOMIC_RELAXED);
    if (sealed) {
      mprotect(page, 1, PROT_READ);
    }
  }

  const link_map& map_;
  const WrapperFor wrapper_for_;
  /// The pages that the loader made read-only once it had filled them in.
  std::uintptr_t sealed_begin_ = 0;
  std::uintptr_t sealed_end_ = 0;
};

}  // namespace

void redirect_imports(void* handle, WrapperFor wrapper_for) noexcept {
  static_assert(sizeof(void*) == sizeof(Elf64_Addr));
  if (link_map* map = nullptr; dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0) {
    const Image image(*map, wrapper_for);
    image.redirect(DT_JMPREL, DT_PLTRELSZ);
    image.redirect(DT_RELA, DT_RELASZ);
  }
}

}  // namespace yonder::fabric
// NOLINTEND(*-int-to-ptr,*-union-access)
