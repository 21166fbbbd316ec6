// The emulated PC: its memory, disk, printer and power switch.
//
//   4 KB    the upper page tables          1 MB    one page table entry for each 4 KB of memory
//   64 KB   the ROM's variables            2 MB    the disk's contents
//   512 KB  top of the ROM's stack         48 MB   the program's stack
//   960 KB  the ROM                        56 MB   what mmap hands out, up to 512 MB
//
// Every address maps to itself.
#pragma once

using Word = unsigned long;

constexpr Word kPage = 4096, kMegabyte = 1 << 20;
constexpr Word kDisk = 2 * kMegabyte, kStackTop = 56 * kMegabyte, kMemory = 512 * kMegabyte;

enum class Access { unmapped, none, read, write };

void start_paging();
// Finds unmapped pages, or returns 0.
Word find_pages(Word size);
void set_access(Word address, Word size, Access access);

void copy(Word to, Word from, Word size);
void clear(Word to, Word size);  // a whole number of words
void write_msr(unsigned number, Word value);

// Copies the disk's first `size` bytes to kDisk.
void read_disk(Word size);

void print(const char* text, Word size);
void print(const char* text);
void print_hex(Word number);
// Prints the status as the last line, for the runner to read.
[[noreturn]] void power_off(Word status);
