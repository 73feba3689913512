//! The one death of a kernel that can be shown to be the emulator's fault.
//!
//! Linux changes a live instruction in steps. It writes `int3` over the first byte, then the other
//! bytes, then the new first byte. After each step it interrupts every CPU and waits, and only
//! after the last does it stop expecting the trap. A CPU that has trapped has interrupts off, so it
//! holds that wait up until the trap is handled. A real CPU therefore never dies of this `int3`.
//! With a thread for each CPU, QEMU 7.2 can go on running its translation of a replaced byte.
//!
//! The oops shows which has happened, because it prints the code from memory. An `int3` that is
//! really there, such as the padding that a wild jump lands in, is still there.

use ukl_guest::is_complaint;

/// The first line of each boot. A log can hold several.
const BOOT_BANNER: &str = "Linux version ";

/// How each instruction that Linux patches in begins: its two no-ops, its two jumps, and a call.
const PATCHED_INSTRUCTIONS: [&str; 5] = ["66 90", "0f 1f 44 00 00", "eb", "e9", "e8"];

/// Whether the first trouble of the last boot in `kernel_log` was a trap on an `int3` that is not
/// in memory, at an instruction of the kind that Linux patches.
pub fn ran_stale_code(kernel_log: &str) -> bool {
    let Some((_, last_boot)) = kernel_log.rsplit_once(BOOT_BANNER) else { return false };
    let mut report = last_boot.lines().skip_while(|line| !is_complaint(line));
    if !report.next().is_some_and(|line| line.contains("Oops: int3")) {
        return false;
    }

    // The dump of the trapped registers comes first. Any later one is of a caller.
    let Some((_, code)) = report.find_map(|line| line.split_once("Code: ")) else { return false };
    let Some(instruction) = trapping_instruction(code) else { return false };
    PATCHED_INSTRUCTIONS.iter().any(|patched| instruction.starts_with(patched))
}

/// The bytes of `code` from the one that trapped. A dump such as `90 0f <1f> 44` marks the byte at
/// RIP, which is the one after it.
fn trapping_instruction(code: &str) -> Option<String> {
    let (before_rip, from_rip) = code.split_once(" <")?;
    let trapping_byte = before_rip.rsplit(' ').next()?;
    Some(format!("{trapping_byte} {}", from_rip.replace('>', "")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOOT: &str = "[    0.000000] Linux version 6.12.122 (ukl@ukl)\n\
                        [    0.910000] Run /init as init process\n";
    const WARNING: &str = "[    1.000000] WARNING: CPU: 1 PID: 40 at mm/page_alloc.c:4727\n";
    const STALE_CODE: &str = "cc cc 55 48 89 e5 0f <1f> 44 00 00 5d c3 cc";

    /// A kernel's report of a trap of this `kind`, with `code` round RIP.
    fn oops(kind: &str, code: &str) -> String {
        format!(
            "[    2.000000] Oops: {kind}: 0000 [#1] SMP\n\
             [    2.000001] CPU: 1 UID: 0 PID: 41 Comm: cases Not tainted 6.12.122 #1\n\
             [    2.000002] RIP: 0010:__schedule+0x5e/0x6a0\n\
             [    2.000003] Code: {code}\n\
             [    2.000004] Call Trace:\n\
             [    2.000005] RIP: 0033:0x401000\n\
             [    2.000006] Code: 48 89 66 <90> c3\n\
             [    2.000007] Kernel panic - not syncing: Fatal exception in interrupt\n"
        )
    }

    #[test]
    fn a_trap_on_an_instruction_that_was_patched_is_the_emulators() {
        for code in [STALE_CODE, "53 66 <90> 5b", "53 eb <0c> 5b", "53 e9 <a1> 00 00 00"] {
            assert!(ran_stale_code(&format!("{BOOT}{}", oops("int3", code))), "{code}");
        }
    }

    #[test]
    fn an_int3_that_is_in_memory_or_at_any_other_instruction_is_ours() {
        let padding = "5d c3 cc <cc> cc cc";
        let half_patched = "53 cc <1f> 44 00 00";
        let two_byte_int3 = "53 cd 03 <90> 5b";
        let never_patched = "53 48 <89> e5";
        let unreadable = "Unable to access opcode bytes at 0xffffffffffffffd6.";
        for code in [padding, half_patched, two_byte_int3, never_patched, unreadable] {
            assert!(!ran_stale_code(&format!("{BOOT}{}", oops("int3", code))), "{code}");
        }
    }

    #[test]
    fn any_other_trouble_that_came_first_is_ours() {
        let stale = oops("int3", STALE_CODE);
        let invalid_opcode = oops("invalid opcode", STALE_CODE);
        assert!(!ran_stale_code(&format!("{BOOT}{WARNING}{stale}")));
        assert!(!ran_stale_code(&format!("{BOOT}{invalid_opcode}{stale}")));
    }

    #[test]
    fn only_a_whole_report_of_the_last_boot_counts() {
        let stale = oops("int3", STALE_CODE);
        assert!(ran_stale_code(&format!("{BOOT}{stale}{BOOT}{stale}")));
        assert!(!ran_stale_code(&format!("{BOOT}{stale}{BOOT}")));
        assert!(!ran_stale_code(&format!("{BOOT}[    2.000000] Oops: int3: 0000 [#1] SMP\n")));
        assert!(!ran_stale_code(&stale));
    }
}
