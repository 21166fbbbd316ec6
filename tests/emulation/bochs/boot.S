// Takes the CPU from reset to 64-bit mode, and gives the C++ code its system calls and exceptions.
// Everything runs in ring 0. machine.h has the memory map.

#define CODE_SEGMENT 8
#define KERNEL_STACK 0x80000
#define PRESENT_WRITABLE 0x3
#define LARGE_PAGE 0x80

// The CPU starts in real mode, 16 bytes before the ROM's end.
        .section .reset, "ax"
        .code16
        ljmp    $0xf000, $0
        .balign 16

        .section .boot, "ax"
real_mode:
        cli
        xor     %ax, %ax
        mov     %ax, %ds

        // Three levels of tables map the first 2 MB to itself; start_paging() maps the rest.
        movl    $0x2000 | PRESENT_WRITABLE, 0x1000
        movl    $0x3000 | PRESENT_WRITABLE, 0x2000
        movl    $LARGE_PAGE | PRESENT_WRITABLE, 0x3000
        mov     $0x1000, %eax
        mov     %eax, %cr3

        mov     $1 << 5 | 1 << 9 | 1 << 10 | 1 << 18, %eax  // CR4: PAE, OSFXSR, OSXMMEXCPT, OSXSAVE
        mov     %eax, %cr4
        mov     $0xc0000080, %ecx                           // EFER: SYSCALL, long mode
        mov     $1 << 0 | 1 << 8, %eax
        xor     %edx, %edx
        wrmsr
        lgdtl   %cs:segments_pointer - real_mode
        // CR0: protection, MP, ET, NE, paging, and WP, without which ring 0 may write to read-only pages.
        mov     $1 << 0 | 1 << 1 | 1 << 4 | 1 << 5 | 1 << 31 | 1 << 16, %eax
        mov     %eax, %cr0
        ljmpl   $CODE_SEGMENT, $long_mode

segments_pointer:
        .word   3 * 8 - 1
        .long   segments
        .balign 8
segments:
        .quad   0
        .quad   0x00af9b000000ffff  // 64-bit code
        .quad   0x00cf93000000ffff  // data

        .code64
long_mode:
        mov     $KERNEL_STACK, %esp
        call    boot

// Linux's convention: the number in rax, six arguments, and only rax, rcx and r11 changed.
        .globl  system_call_entry
system_call_entry:
        mov     %rsp, program_stack
        mov     $KERNEL_STACK, %esp
        push    %rcx  // where to return
        push    %r11  // the flags
        .irp    argument, r9, r8, r10, rdx, rsi, rdi
        push    %\argument
        .endr
        mov     %rax, %rdi
        mov     %rsp, %rsi
        call    system_call
        .irp    argument, rdi, rsi, rdx, r10, r8, r9
        pop     %\argument
        .endr
        popf
        pop     %rcx
        mov     program_stack, %rsp
        jmp     *%rcx

// One entry for each of the 32 exceptions, 16 bytes apart. None of them returns.
        .globl  exception_entries
        .balign 16
exception_entries:
        .set    vector, 0
        .rept   32
        .balign 16
        mov     $vector, %edi
        jmp     1f
        .set    vector, vector + 1
        .endr
1:      mov     %rsp, %rsi
        and     $-16, %rsp
        call    exception

        .bss
program_stack:
        .quad   0
