//! Precompiled headers must not change what the kernel's code means.

use crate::support::*;

/// Any fragment makes plain gcc compile the kernel, and this one changes no option.
/// Each instruction is compared by its name, and by its constant unless that may be an address.
/// gcc may order a function's instructions differently, and so pad them differently.
const COMPARE: &str = r#"
echo '# CONFIG_MODULES is not set' >fragment
cargo ukl build /bin/true --out usual
cargo ukl build /bin/true --out plain --kernel-config fragment
cmp usual/config plain/config
for kernel in usual plain; do
    objdump -d --no-show-raw-insn -j .text -j .init.text $kernel/vmlinux |
        awk -F '[\t ]+' '/>:$/ { name = $2 } /^f+[0-9a-f]+:/ {
            print name, match($3, /^\$0x[0-9a-f]+/) && RLENGTH < 10 ? substr($3, 1, RLENGTH) : "", $2
        }' |
        grep -Ev ' (nop[lw]?|xchg|cs|data16|int3)$' | sort >$kernel.code
    objcopy -O binary -j .rodata $kernel/vmlinux constants
    strings -n 12 constants | sort >$kernel.text
done
diff usual.code plain.code >&2
diff usual.text plain.text >&2
wc -l <usual.code
"#;

#[test]
fn each_function_has_the_instructions_that_plain_gcc_gives_it() {
    let folder = tempfile::tempdir().unwrap();
    let output = shell(folder.path(), COMPARE).succeeds();
    let instructions: u32 = output.lines().last().unwrap().parse().unwrap();
    assert!(instructions > 1_000_000, "{output}");
}
