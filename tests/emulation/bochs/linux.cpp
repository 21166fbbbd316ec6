// Just enough of Linux for glibc's loader to start a single-threaded program: read-only files, mmap with
// guard pages, printing, and fatal signals. Other system calls fail, as they may on any kernel.
#include "machine.h"

extern "C" char system_call_entry[], exception_entries[];

namespace {

// The disk starts with this, as run.py writes it. File 0 holds the command line, and file 1 the loader.
struct File {
  char name[48];
  Word start, size;
};
struct Directory {
  Word disk_size, count;
  File files[32];
};

const Directory& directory() { return *reinterpret_cast<const Directory*>(kDisk); }

template <class T>
T* at(Word address) {
  return reinterpret_cast<T*>(address);
}

constexpr long kNoSuchFile = -2, kNoMemory = -12, kNotImplemented = -38;
constexpr Word kFirstDescriptor = 3;  // a descriptor is this plus the file's number
constexpr int kSigIll = 4, kSigAbrt = 6, kSigFpe = 8, kSigSegv = 11;

Word read_positions[32];
void (*signal_handlers[65])(int);

// Folders are ignored.
long open(const char* path) {
  const char* name = path;
  for (; *path; ++path) {
    if (*path == '/') name = path + 1;
  }
  for (Word number = 0; number < directory().count; ++number) {
    const char* candidate = directory().files[number].name;
    Word same = 0;
    while (name[same] && name[same] == candidate[same]) ++same;
    if (name[same] != candidate[same]) continue;
    read_positions[number] = 0;
    return kFirstDescriptor + number;
  }
  return kNoSuchFile;
}

Word read_at(Word descriptor, Word to, Word size, Word offset) {
  const File& file = directory().files[descriptor - kFirstDescriptor];
  const Word left = offset < file.size ? file.size - offset : 0;
  if (size > left) size = left;
  copy(to, kDisk + file.start + offset, size);
  return size;
}

long read(Word descriptor, Word to, Word size) {
  Word& position = read_positions[descriptor - kFirstDescriptor];
  size = read_at(descriptor, to, size, position);
  position += size;
  return size;
}

long stat(Word descriptor, Word to) {
  if (descriptor - kFirstDescriptor >= directory().count) return kNoSuchFile;
  clear(to, 144);
  at<Word>(to)[1] = descriptor;                                             // st_ino tells libraries apart
  at<Word>(to)[3] = 0100555;                                                // st_mode
  at<Word>(to)[6] = directory().files[descriptor - kFirstDescriptor].size;  // st_size
  return 0;
}

Access access_of(Word protection) {
  return protection & 2 ? Access::write : protection ? Access::read : Access::none;
}

long map(Word address, Word size, Word protection, Word flags, Word descriptor, Word offset) {
  constexpr Word kFixed = 0x10, kAnonymous = 0x20;
  size = (size + kPage - 1) / kPage * kPage;
  if (!(flags & kFixed)) address = find_pages(size);
  if (!address) return kNoMemory;
  set_access(address, size, Access::write);
  clear(address, size);
  if (!(flags & kAnonymous)) read_at(descriptor, address, size, offset);
  set_access(address, size, access_of(protection));
  return address;
}

long write_pieces(const Word* pieces, Word count) {
  Word written = 0;
  for (; count--; pieces += 2) {
    print(at<char>(pieces[0]), pieces[1]);
    written += pieces[1];
  }
  return written;
}

[[noreturn]] void die_of(int signal) {
  const auto handler = signal_handlers[signal];
  signal_handlers[signal] = nullptr;
  if (reinterpret_cast<Word>(handler) > 1) handler(signal);
  power_off(128 + signal);
}

void catch_system_calls_and_exceptions() {
  constexpr Word kCodeSegment = 8, kInterruptGate = 0x8e;
  write_msr(0xc0000081, kCodeSegment << 32);                         // STAR
  write_msr(0xc0000082, reinterpret_cast<Word>(system_call_entry));  // LSTAR

  static Word gates[32][2];
  for (Word vector = 0; vector < 32; ++vector) {
    const auto entry = reinterpret_cast<Word>(exception_entries + 16 * vector);
    gates[vector][0] = (entry & 0xffff) | kCodeSegment << 16 | kInterruptGate << 40 | entry >> 16 << 48;
  }
  const struct [[gnu::packed]] {
    unsigned short limit;
    void* gates;
  } pointer{sizeof gates - 1, gates};
  asm volatile("lidt %0" : : "m"(pointer) : "memory");
}

// Turns on whichever of the x87, SSE, AVX and AVX-512 registers the CPU has.
void enable_vector_registers() {
  unsigned supported = 0xd, subleaf = 0;
  asm volatile("cpuid" : "+a"(supported), "+c"(subleaf) : : "rbx", "rdx");
  asm volatile("xsetbv" : : "a"(supported & 0xe7), "c"(0), "d"(0));
}

struct ElfHeader {
  char unused[24];
  Word entry, segments_offset;
  char unused_too[16];
  unsigned short segments;
};
struct ElfSegment {
  unsigned type, flags;
  Word offset, address, physical_address, file_size, memory_size, alignment;
};

// Maps the loader, and enters it with the stack that execve would leave. The loader maps the rest.
[[noreturn]] void start_loader() {
  constexpr unsigned kLoadable = 1;
  const Word file = kDisk + directory().files[1].start;
  const ElfHeader& header = *at<ElfHeader>(file);
  const ElfSegment* segments = at<ElfSegment>(file + header.segments_offset);
  const Word base = find_pages(kMegabyte);
  set_access(base, kMegabyte, Access::write);
  for (const ElfSegment* segment = segments; segment != segments + header.segments; ++segment) {
    if (segment->type == kLoadable) copy(base + segment->address, file + segment->offset, segment->file_size);
  }

  Word* const stack = at<Word>(kStackTop - kPage);
  Word* next = stack + 1;
  const File& command = directory().files[0];
  for (Word text = kDisk + command.start, end = text + command.size; text < end; ++stack[0]) {
    *next++ = text;
    while (*at<char>(text++)) {
    }
  }
  next += 2;  // past the null after the arguments, and an empty environment
  const auto describe = [&next](Word key, Word value) {
    *next++ = key;
    *next++ = value;
  };
  describe(3, base + header.segments_offset);  // AT_PHDR
  describe(5, header.segments);                // AT_PHNUM
  describe(6, kPage);                          // AT_PAGESZ
  describe(9, base + header.entry);            // AT_ENTRY
  describe(25, file);                          // AT_RANDOM
  asm volatile("mov %0, %%rsp; jmp *%1" : : "r"(stack), "r"(base + header.entry), "d"(0) : "memory");
  __builtin_unreachable();
}

}  // namespace

extern "C" long system_call(Word number, const Word* argument) {
  const Word a = argument[0], b = argument[1], c = argument[2], d = argument[3];
  switch (number) {
    case 0:  // read
      return read(a, b, c);
    case 1:  // write
      print(at<char>(b), c);
      return c;
    case 3:    // close
    case 202:  // futex: there is nobody to wake
      return 0;
    case 5:  // fstat
      return stat(a, b);
    case 9:  // mmap
      return map(a, b, c, d, argument[4], argument[5]);
    case 10:  // mprotect
      set_access(a, b, access_of(c));
      return 0;
    case 11:  // munmap
      set_access(a, b, Access::unmapped);
      return 0;
    case 12:  // brk: never grows, so malloc turns to mmap
      return 0;
    case 13:  // rt_sigaction
      if (b) signal_handlers[a] = *at<void (*)(int)>(b);
      return 0;
    case 17:  // pread64
      return read_at(a, b, c, d);
    case 20:  // writev
      return write_pieces(at<Word>(b), c);
    case 158:  // arch_prctl: only ARCH_SET_FS, for thread-local storage
      if (a != 0x1002) return kNotImplemented;
      write_msr(0xc0000100, b);
      return 0;
    case 228: {  // clock_gettime: a tick counts as a nanosecond
      const Word ticks = __builtin_ia32_rdtsc();
      at<Word>(b)[0] = ticks / 1000000000;
      at<Word>(b)[1] = ticks % 1000000000;
      return 0;
    }
    case 231:  // exit_group
      power_off(a);
    case 234:  // tgkill, from abort()
      die_of(kSigAbrt);
    case 257:  // openat
      return open(at<char>(b));
    case 262:  // newfstatat
      return stat(a, c);
    default:
      return kNotImplemented;
  }
}

extern "C" [[noreturn]] void exception(Word vector, const Word* frame) {
  constexpr Word kDivideError = 0, kInvalidOpcode = 6, kProtectionFault = 13, kPageFault = 14;
  const bool has_error_code = vector == kProtectionFault || vector == kPageFault;
  print("CPU exception 0x");
  print_hex(vector);
  print(" at 0x");
  print_hex(frame[has_error_code]);
  if (vector == kPageFault) {
    Word address;
    asm volatile("mov %%cr2, %0" : "=r"(address));
    print(", touching 0x");
    print_hex(address);
  }
  print("\n");
  die_of(vector == kInvalidOpcode ? kSigIll : vector == kDivideError ? kSigFpe : kSigSegv);
}

extern "C" [[noreturn]] void boot() {
  start_paging();
  catch_system_calls_and_exceptions();
  enable_vector_registers();
  read_disk(sizeof(Directory));
  read_disk(directory().disk_size);
  start_loader();
}
