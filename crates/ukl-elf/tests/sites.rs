//! The analyser and the rewriter, on programs that really run. Here they run in ring 3, where
//! each trampoline leads back to its `syscall`.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ukl_elf::sites::{Obstacle, Site, analyze, rewrite};

const GATE: u64 = 0xffff_ffff_8000_0000;

/// Calls that take no argument and cannot fail.
const HARMLESS: [u32; 4] = [39, 102, 104, 110];

fn build(name: &str, source: &str, flags: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), source).unwrap();
    let mut gcc = Command::new("gcc");
    assert!(gcc.args([name, "-s"]).args(flags).current_dir(&folder).status().unwrap().success());
    fs::read(folder.path().join("a.out")).unwrap()
}

/// A program that runs `body`, and exits with the low bits of RBX.
fn assemble(body: &str) -> Vec<u8> {
    let start = ".intel_syntax noprefix\n.globl _start\n_start: xor ebx, ebx";
    let source =
        format!("{start}\n{body}\nmov edi, ebx; mov eax, 60; syscall; test eax, eax; hlt\n");
    build("program.s", &source, &["-nostdlib", "-static", "-Wl,--build-id=none"])
}

fn status(program: &[u8]) -> Option<i32> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("data"), program).unwrap();
    // A file that this process has had open for writing may still be busy in a sibling's fork.
    let mut shell = Command::new("sh");
    shell
        .args(["-c", "install data program && ./program"])
        .current_dir(&folder)
        .status()
        .unwrap()
        .code()
}

fn first_site(body: &str) -> Site {
    analyze(&assemble(body)).unwrap().sites.remove(0)
}

#[test]
fn what_cannot_be_followed_is_unknown() {
    for body in [
        "mov eax, [rsp]; syscall",
        "mov eax, 39; add eax, ecx; syscall",
        "mov eax, 39; mov al, cl; syscall",
        "mov eax, 39; call 1f; syscall; hlt; 1: ret",
        "lea rcx, [rip + 1f]; mov eax, 39; 1: syscall",
        "push 39; mov rdi, rsp; mov [rdi], ecx; pop rax; syscall",
    ] {
        assert!(first_site(body).unknown, "{body}");
    }
}

#[test]
fn numbers_are_followed_into_the_c_library_s_wrapper() {
    let source = "long syscall(long, ...); int main(int n) { return syscall(n > 1 ? 2 : 435) + syscall(39); }";
    for flags in [&["-O1", "-fno-if-conversion"][..], &["-O1", "-fno-if-conversion", "-fno-plt"]] {
        assert_eq!(
            analyze(&build("program.c", source, flags)).unwrap().passed,
            [2, 39, 435].into()
        );
    }
}

#[test]
fn what_cannot_be_proved_safe_stays() {
    for (body, obstacle) in [
        ("mov eax, 39; stc; syscall; adc ebx, 0", Obstacle::Flags),
        ("std; mov eax, 39; syscall; cld", Obstacle::Flags),
        ("jmp 1f; 1: xor eax, eax; syscall", Obstacle::NoRoom),
        ("jmp 1f; mov eax, 39; syscall; 1:", Obstacle::Unproved),
        ("mov eax, 15; syscall", Obstacle::SignalReturn),
        ("jz 1f + 1; 1: mov eax, 0x90909090; syscall", Obstacle::NoRoom),
    ] {
        assert_eq!(first_site(body).obstacle, Some(obstacle), "{body}");
    }
}

/// It steps through a call, and unwinds from every instruction.
const STEPPER: &str = r#"
#include <execinfo.h>
#include <signal.h>
#include <unistd.h>
static void *outermost;
static int lost, steps;
static void *root(void) { void *frames[32]; return frames[backtrace(frames, 32) - 1]; }
static void step(int signal) { steps++; lost += root() != outermost; }
int main(void)
{
	outermost = root();
	signal(SIGTRAP, step);
	asm("pushf; orl $0x100, (%rsp); popf");
	getppid();
	asm("pushf; andl $~0x100, (%rsp); popf");
	return lost ? 0 : steps;
}
"#;

#[test]
fn a_signal_in_a_trampoline_can_unwind() {
    for flags in ["-static", "-static-pie"] {
        let program = build("program.c", STEPPER, &[flags]);
        let (rewritten, _) = rewrite(&program, GATE).unwrap();
        let before = status(&program);
        let after = status(&rewritten);
        assert!(before > Some(0) && after > before, "{flags}: {before:?} steps, then {after:?}");
    }
}

/// A way to bring one or two numbers to a site, and the numbers that it brings.
fn snippet() -> impl Strategy<Value = (String, BTreeSet<u32>)> {
    let number = || prop::sample::select(&HARMLESS[..]);
    let filler = prop::sample::select(
        &["", "nop", "lea rdx, [rbx + 1]", "cmp ebx, 7; je 8f; inc ebx; 8:"][..],
    );
    (0..6, number(), number(), filler).prop_map(|(shape, one, other, filler)| {
        let both = match shape {
            0 => format!("mov eax, {one}; test bl, 1; jz 1f; mov eax, {other}; {filler}; 1: syscall"),
            1 => format!("mov eax, {one}; mov edx, {other}; test bl, 2; cmovz eax, edx; {filler}; syscall"),
            2 => format!("mov r12d, {one}; mov ebp, 2; 1: {filler}; mov eax, r12d; syscall; mov r12d, {other}; dec ebp; jnz 1b"),
            3 => format!("mov edi, {one}; call 1f; mov edi, {other}; call 1f; jmp 2f; 1: mov eax, edi; syscall; ret; 2:"),
            4 => format!("push {one}; test bl, 1; jz 1f; mov qword ptr [rsp], {other}; 1: push rdx; {filler}; mov eax, [rsp + 8]; add rsp, 16; syscall"),
            _ => format!("mov r8d, {one}; test bl, 1; jnz 1f; mov r8d, {other}; 1: mov [rsp - 8], rbx; mov rax, r8; syscall; add rbx, [rsp - 8]"),
        };
        (format!("{both}; test eax, eax; lea ebx, [rbx * 2 + 1]\n"), BTreeSet::from([one, other]))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(0x0f05),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn numbers_are_exact_and_rewriting_changes_no_result(snippets in prop::collection::vec(snippet(), 1..6)) {
        let (code, mut numbers): (String, Vec<_>) = snippets.into_iter().unzip();
        numbers.push(BTreeSet::from([60]));
        let program = assemble(&code);
        let (rewritten, sites) = rewrite(&program, GATE).unwrap();
        prop_assert_eq!(sites.iter().map(|site| site.numbers.clone()).collect::<Vec<_>>(), numbers);
        prop_assert!(sites.iter().all(|site| !site.unknown) && rewritten != program);
        prop_assert_eq!(status(&rewritten), status(&program));
    }

    #[test]
    fn damage_never_causes_a_panic(damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..400)) {
        let whole = assemble("mov eax, 39; syscall");
        // Most of the file is padding, where damage would show nothing.
        let is_used = |&offset: &usize| whole[offset.saturating_sub(8)..=offset].iter().any(|&byte| byte != 0);
        let used: Vec<_> = (0..whole.len()).filter(is_used).collect();
        for changes in damage.chunks(2) {
            let mut program = whole.clone();
            for (index, byte) in changes {
                program[*index.get(&used)] = *byte;
            }
            if let Ok((rewritten, _)) = rewrite(&program, GATE) {
                prop_assert!(rewritten.len() >= program.len());
            }
        }
    }
}
