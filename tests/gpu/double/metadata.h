// Reads the MessagePack note in which a code object describes its kernels.
#pragma once

#include <elf.h>

#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

struct Node {
  std::uint64_t number = 0;
  std::string text;
  std::vector<Node> items;  // of a map: key, value, key, value

  const Node& operator[](const char* key) const {
    static const Node absent;
    for (std::size_t i = 0; i + 1 < items.size(); i += 2) {
      if (items[i].text == key) return items[i + 1];
    }
    return absent;
  }
};

inline Node read_node(const unsigned char*& at) {
  const auto big_endian = [&at](int bytes) {
    std::uint64_t value = 0;
    while (bytes--) value = value << 8 | *at++;
    return value;
  };
  Node node;
  std::size_t items = 0, characters = 0;
  const unsigned tag = *at++;
  if (tag < 0x80) {
    node.number = tag;
  } else if (tag < 0xa0) {
    items = tag < 0x90 ? 2 * (tag & 15) : tag & 15;
  } else if (tag < 0xc0) {
    characters = tag & 31;
  } else if (tag == 0xc2 || tag == 0xc3) {
    node.number = tag & 1;
  } else if (tag >= 0xcc && tag <= 0xcf) {
    node.number = big_endian(1 << (tag - 0xcc));
  } else if (tag == 0xd9) {
    characters = big_endian(1);
  } else if (tag == 0xdc || tag == 0xde) {
    items = big_endian(2) * (tag == 0xde ? 2 : 1);
  } else {
    throw tag;  // LLVM writes nothing else here
  }
  node.text.assign(at, at + characters);
  at += characters;
  while (items--) node.items.push_back(read_node(at));
  return node;
}

// Empty unless this is a code object that ROCm 5 would load.
inline Node read_metadata(const void* image) {
  constexpr int kCodeObjectV4 = 2, kMetadataNote = 32;
  const auto* bytes = static_cast<const unsigned char*>(image);
  const auto* header = static_cast<const Elf64_Ehdr*>(image);
  if (std::memcmp(image, ELFMAG, SELFMAG) || header->e_machine != EM_AMDGPU || header->e_type != ET_DYN ||
      header->e_ident[EI_ABIVERSION] != kCodeObjectV4) {
    return {};
  }
  const auto* segments = reinterpret_cast<const Elf64_Phdr*>(bytes + header->e_phoff);
  for (int i = 0; i < header->e_phnum; ++i) {
    const auto* note = reinterpret_cast<const Elf64_Nhdr*>(bytes + segments[i].p_offset);
    if (segments[i].p_type != PT_NOTE || note->n_type != kMetadataNote) continue;
    const auto* at = reinterpret_cast<const unsigned char*>(note + 1) + (note->n_namesz + 3) / 4 * 4;
    return read_node(at);
  }
  return {};
}
