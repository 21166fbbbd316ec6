/* The ROM is the last 64 KB of the first megabyte. It cannot hold variables: those start as zeros in RAM. */
ENTRY(boot)
SECTIONS {
  .bss 0x10000 (NOLOAD) : { *(.bss*) }
  .rom 0xf0000 : { *(.boot) *(.text*) *(.rodata*) . = ABSOLUTE(0xffff0); *(.reset) }
  .data : { *(.data*) }
  /DISCARD/ : { *(.comment) *(.note*) *(.eh_frame*) }
}
ASSERT(SIZEOF(.data) == 0, "the ROM cannot initialise variables")
