use crate::{Errno, Mode, gate, mode};

/// Names any function of the kernel, as a [`KernelFunction`].
///
/// The name is resolved when ukl links the program. One that the kernel lacks, has more than
/// once, or frees after booting fails the build.
///
/// ```
/// let uptime = ukl_shortcuts::kernel_function!(ktime_get_seconds);
/// // SAFETY: it takes no arguments, and may be called from any context.
/// match unsafe { uptime.call([]) } {
///     Some(seconds) => println!("up for {seconds} s"),
///     None => println!("not in ring 0"),
/// }
/// ```
#[macro_export]
#[doc(alias = "UKL_KERNEL_CALL")]
macro_rules! kernel_function {
    ($name:ident) => {
        $crate::KernelFunction::__at($crate::__import!($name))
    };
}

/// A function of the kernel, from [`kernel_function!`].
#[derive(Clone, Copy, Debug)]
pub struct KernelFunction(usize);

impl KernelFunction {
    #[doc(hidden)]
    pub fn __at(address: usize) -> Self {
        Self(address)
    }

    /// Calls it through the gate, with up to six integer or pointer arguments, and returns all
    /// of RAX. The result is `None` outside ring 0, where there is nothing to call, and under
    /// a seccomp filter that allows only Linux's calls.
    ///
    /// It runs on the kernel stack, in the context of a system call, so it may sleep. As there,
    /// a result of `-ERESTARTSYS` with a signal pending restarts the call.
    ///
    /// # Safety
    ///
    /// The arguments and the context must be what the function requires, and it must return with
    /// no lock held. It can reach the application's memory only as `__user` memory. A mistake is
    /// a kernel bug.
    ///
    /// ```compile_fail,E0133
    /// ukl_shortcuts::kernel_function!(schedule).call([]);
    /// ```
    ///
    /// ```compile_fail,E0080
    /// unsafe { ukl_shortcuts::kernel_function!(schedule).call([0; 7]) };
    /// ```
    #[inline]
    pub unsafe fn call<const N: usize>(self, arguments: [usize; N]) -> Option<isize> {
        // SAFETY: as the caller has promised.
        let returned = unsafe { gate::call_in_ring0(self.0, gate::NO_SYSCALL, arguments) }?;
        // A function may return ENOSYS itself. A filter that refuses it also hides the mode.
        let refused = Errno::check(returned) == Err(Errno::NOSYS) && mode() == Mode::Linux;
        if refused { None } else { Some(returned) }
    }
}
