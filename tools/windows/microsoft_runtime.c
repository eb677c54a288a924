// conda-forge's static libraries come from Microsoft's compiler, and expect these of its runtime.
#include <stdint.h>
#include <stdlib.h>
#include <windows.h>

// Which instructions the compiler's own vectorized loops may use: SSE2.
int __isa_available = 1;

// A function with arrays puts this below its return address, and checks it when it leaves.
uintptr_t __security_cookie;

__attribute__((constructor)) static void draw_cookie(void) {
  unsigned low, high;
  errno_t rand_s(unsigned *number);
  rand_s(&low);
  rand_s(&high);
  __security_cookie = (uintptr_t)high << 32 | low;
}

_Noreturn void __report_rangecheckfailure(void) { abort(); }

// Its callers keep their results in registers that a C function might change.
__attribute__((naked)) void __security_check_cookie(uintptr_t cookie) {
  __asm__("cmp __security_cookie(%rip), %rcx\n"
          "jne 1f\n"
          "ret\n"
          "1: mov $2, %ecx\n" // FAST_FAIL_STACK_COOKIE_CHECK_FAILURE
          "int $0x29");
}

// longjmp passes through such functions, which then never use their return addresses.
EXCEPTION_DISPOSITION __GSHandlerCheck(void) { return ExceptionContinueSearch; }

// MinGW has these under other names. Both work on their caller's frame, so they are jumped to.
__asm__(".globl _setjmp, __chkstk\n"
        "_setjmp: jmp __intrinsic_setjmp\n"
        "__chkstk: jmp ___chkstk_ms");

// Marks code that has floating-point numbers.
int _fltused;
