//! The one way into the kernel.
//!
//! The gate is the kernel's entry for a ring-0 application: the code that it jumps to in place of
//! executing `syscall`. It moves to the kernel stack, and calls the function that it is given.

use libc::c_long;

use crate::{Errno, Result};

/// The address of a kernel function, or 0 if the program is not linked against a kernel.
///
/// The reference is weak, so it links anywhere. ukl's link resolves it, or fails by name.
#[doc(hidden)]
#[macro_export]
macro_rules! __import {
    ($name:ident) => {{
        #[cfg(not(target_arch = "x86_64"))]
        let address = 0;
        #[cfg(target_arch = "x86_64")]
        let address: usize;
        #[cfg(target_arch = "x86_64")]
        #[allow(unused_unsafe)]
        // SAFETY: this only loads a constant, which the linker supplies.
        unsafe {
            ::core::arch::asm!(
                concat!(".weak __ukl_import_", stringify!($name)),
                concat!(".hidden __ukl_import_", stringify!($name)),
                concat!("movabs {}, offset __ukl_import_", stringify!($name)),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        address
    }};
}

/// Calls one of the kernel's entry points, which `ukl-sys` declares, by way of [`call`].
///
/// - `entry!(function(a, b), in_place_of = libc::SYS_name)` is for a shortcut. Where the shortcut
///   cannot be taken, that system call is made with the same arguments.
/// - `entry!(function(a, b))` is for a service that no system call gives. It fails with
///   [`Errno::NOSYS`] outside ring 0, and under a seccomp filter that does not allow it.
macro_rules! entry {
    ($name:ident($($argument:expr),*)) => {
        $crate::gate::entry!($name($($argument),*), in_place_of = $crate::gate::NO_SYSCALL)
    };
    ($name:ident($($argument:expr),*), in_place_of = $syscall:expr) => {{
        // The gate takes untyped words. This direct call, which is never run or linked, has the
        // compiler check the arguments against the declaration in the kernel's header.
        if false {
            let _: libc::c_long = ukl_sys::$name($($argument),*);
        }
        let function = $crate::__import!($name);
        let arguments = [$($argument as usize),*];
        $crate::gate::call(function, $syscall, arguments)
    }};
}
pub(crate) use entry;

/// The system call number for a function that stands in for no system call.
pub(crate) const NO_SYSCALL: c_long = ukl_sys::UKL_NR_CALL as c_long;

/// Calls `function` through the gate. Outside ring 0, makes the system call `syscall`.
///
/// # Safety
///
/// `function` is 0 or a kernel function, and it and the system call are sound with `arguments`.
#[inline]
pub(crate) unsafe fn call<const N: usize>(
    function: usize,
    syscall: c_long,
    arguments: [usize; N],
) -> Result<usize> {
    // SAFETY: as the caller has promised.
    if let Some(returned) = unsafe { call_in_ring0(function, syscall, arguments) } {
        return Errno::check(returned);
    }
    if syscall == NO_SYSCALL {
        return Err(Errno::NOSYS);
    }
    let [arg0, arg1, arg2, arg3, arg4, arg5] = padded(arguments);
    // SAFETY: as the caller has promised. The kernel ignores arguments that it does not take.
    match unsafe { libc::syscall(syscall, arg0, arg1, arg2, arg3, arg4, arg5) } {
        -1 => Err(Errno::last()),
        returned => Ok(returned as usize),
    }
}

/// What `function` returns, or `None` outside ring 0.
///
/// # Safety
///
/// As for [`call`].
#[inline]
#[cfg(target_arch = "x86_64")]
pub(crate) unsafe fn call_in_ring0<const N: usize>(
    function: usize,
    syscall: c_long,
    arguments: [usize; N],
) -> Option<isize> {
    // A copy of the executable knows the kernel's addresses too, but runs in ring 3.
    if current_ring() != 0 || function == 0 {
        return None;
    }

    let [arg0, arg1, arg2, arg3, arg4, arg5] = padded(arguments);
    // A kernel address fits in 32 bits, and Linux ignores the high half of RAX in a system call.
    // So the gate finds the function there, while a tracer or a restart sees the ordinary call.
    let function_and_syscall = function << 32 | syscall as usize;
    let gate = crate::__import!(__ukl_gate);
    let returned;
    // SAFETY: we are in ring 0 of the kernel that we were linked against. The gate keeps the
    // callee-saved and vector registers, and does not touch our stack.
    unsafe {
        std::arch::asm!(
            // The gate returns to the address in RCX, as a system call does.
            "lea rcx, [rip + 2f]",
            "jmp r11",
            // This is skipped, unless Linux steps back from the return address to restart the call.
            "syscall",
            "2:",
            inlateout("rax") function_and_syscall => returned,
            inlateout("r11") gate => _,
            out("rcx") _,
            inlateout("rdi") arg0 => _,
            inlateout("rsi") arg1 => _,
            inlateout("rdx") arg2 => _,
            inlateout("r10") arg3 => _,
            inlateout("r8") arg4 => _,
            inlateout("r9") arg5 => _,
            options(nostack),
        );
    }
    Some(returned)
}

/// The privilege level, which is the low two bits of CS.
#[inline]
#[cfg(target_arch = "x86_64")]
fn current_ring() -> u32 {
    let selector: u32;
    // SAFETY: reading CS has no effect.
    unsafe {
        std::arch::asm!(
            "mov {:e}, cs",
            out(reg) selector,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    selector & 3
}

/// # Safety
///
/// Always sound: only x86-64 has a ring 0 for us.
#[cfg(not(target_arch = "x86_64"))]
pub(crate) unsafe fn call_in_ring0<const N: usize>(
    _: usize,
    _: c_long,
    _: [usize; N],
) -> Option<isize> {
    None
}

/// `arguments`, followed by zeros for the registers that they do not fill.
#[inline]
fn padded<const N: usize>(arguments: [usize; N]) -> [usize; 6] {
    const { assert!(N <= 6, "a kernel function takes at most six arguments through the gate") };
    std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0))
}
