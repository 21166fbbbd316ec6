#include "machine.h"

namespace {

constexpr Word kPages = kMemory / kPage;
constexpr Word kPresent = 1, kWritable = 2, kMapped = 1 << 9;  // the CPU ignores bit 9

volatile Word* page_entries() { return reinterpret_cast<Word*>(kMegabyte); }

void forget_translations() { asm volatile("mov %0, %%cr3" : : "r"(Word{0x1000}) : "memory"); }

void out(unsigned short port, Word value) {
  asm volatile("outb %0, %1" : : "a"(static_cast<unsigned char>(value)), "d"(port));
}

unsigned char in(unsigned short port) {
  unsigned char value;
  asm volatile("inb %1, %0" : "=a"(value) : "d"(port));
  return value;
}

}  // namespace

void start_paging() {
  for (Word page = 0; page < kStackTop / kPage; ++page)
    page_entries()[page] = page * kPage | kPresent | kWritable | kMapped;
  page_entries()[0] = kMapped;  // so that a null pointer faults
  auto* directory = reinterpret_cast<volatile Word*>(0x3000);
  for (Word table = 0; table < kPages / 512; ++table)
    directory[table] = (kMegabyte + table * kPage) | kPresent | kWritable;
  forget_translations();
}

// Goes on from the last search, so that freed pages stay unmapped for as long as possible.
Word find_pages(Word size) {
  static Word page;
  const Word wanted = (size + kPage - 1) / kPage;
  for (Word tried = 0, run = 0; tried < 2 * kPages; ++tried) {
    page = (page + 1) % kPages;
    run = page_entries()[page] & kMapped ? 0 : run + 1;
    if (run == wanted) return (page + 1 - wanted) * kPage;
  }
  return 0;
}

void set_access(Word address, Word size, Access access) {
  const Word bits = (access != Access::unmapped ? kMapped : 0) | (access >= Access::read ? kPresent : 0) |
                    (access == Access::write ? kWritable : 0);
  for (Word page = address; page < address + size; page += kPage) page_entries()[page / kPage] = page | bits;
  forget_translations();
}

void copy(Word to, Word from, Word size) {
  asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

void clear(Word to, Word size) {
  Word words = size / sizeof(Word);
  asm volatile("rep stosq" : "+D"(to), "+c"(words) : "a"(Word{0}) : "memory");
}

void write_msr(unsigned number, Word value) {
  asm volatile("wrmsr" : : "c"(number), "a"(value), "d"(value >> 32));
}

// ATA's programmed I/O, one sector at a time.
void read_disk(Word size) {
  constexpr unsigned short kData = 0x1f0, kCount = 0x1f2, kAddress = 0x1f3, kDrive = 0x1f6, kCommand = 0x1f7;
  constexpr Word kFirstDriveByNumber = 0xe0, kRead = 0x20, kBusy = 0x80, kDataReady = 0x08;
  for (Word sector = 0, to = kDisk; sector * 512 < size; ++sector) {
    out(kDrive, kFirstDriveByNumber);
    out(kCount, 1);
    for (int part = 0; part < 3; ++part) out(kAddress + part, sector >> 8 * part);
    out(kCommand, kRead);
    while ((in(kCommand) & (kBusy | kDataReady)) != kDataReady) {
    }
    Word words = 256;
    asm volatile("rep insw" : "+D"(to), "+c"(words) : "d"(kData) : "memory");
  }
}

// Bochs writes what the parallel port prints to a file, apart from its own messages.
void print(const char* text, Word size) {
  constexpr unsigned short kData = 0x378, kControl = 0x37a;
  constexpr Word kSelected = 0x0c, kStrobe = 0x01;
  for (Word i = 0; i < size; ++i) {
    out(kData, text[i]);
    out(kControl, kSelected | kStrobe);
    out(kControl, kSelected);
  }
}

void print(const char* text) {
  while (*text) print(text++, 1);
}

void print_hex(Word number) {
  if (number >= 16) print_hex(number / 16);
  print(&"0123456789abcdef"[number % 16], 1);
}

void power_off(Word status) {
  print("\nexit status ");
  print_hex(status & 0xff);
  print("\n");
  for (const char* letter = "Shutdown"; *letter; ++letter) out(0x8900, *letter);  // Bochs listens for this
  for (;;) asm volatile("hlt");
}
