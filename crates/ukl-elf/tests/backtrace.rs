//! Unwinding, from the registers and stack of a program that has really crashed.

use std::fs;
use std::process::Command;

use ukl_elf::backtrace::{Symbols, Thread, unwind};

/// It crashes in the way that its argument names. Its handler then prints the registers, in
/// DWARF's order, and the stack.
const CRASHER: &str = r#"
#define _GNU_SOURCE
#include <signal.h>
#include <string.h>
#include <unistd.h>
#define FUNCTION __attribute__((noipa)) void

static char *stack_top;
static int *volatile nowhere;
static void (*volatile no_function)(void);

static void dump(int signal, siginfo_t *info, void *context)
{
	static const int order[] = {
		REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8,
		REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
	};
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	char *stack = (char *)registers[REG_RSP];
	for (int index = 0; index < 17; index++)
		write(1, &registers[order[index]], 8);
	write(1, stack, stack_top - stack);
	_exit(0);
}

static inline __attribute__((always_inline)) void store(void) { *nowhere = 1; }
FUNCTION inner(void) { store(); }
FUNCTION recurse(int depth) { depth ? recurse(depth - 1) : inner(); }
FUNCTION handler(int signal) { inner(); }

/* As glibc's hand-written code does, these keep a frame and a return address in registers. */
void frame_in_rbx(void);
asm(".pushsection .text\n"
    ".type frame_in_rbx, @function; frame_in_rbx: .cfi_startproc\n"
    "push %rbx; .cfi_def_cfa_offset 16; .cfi_offset %rbx, -16\n"
    "mov %rsp, %rbx; .cfi_def_cfa_register %rbx\n"
    "and $-64, %rsp; call return_in_rdi; .cfi_endproc\n"
    ".type return_in_rdi, @function; return_in_rdi: .cfi_startproc\n"
    "pop %rdi; .cfi_def_cfa_offset 0; .cfi_register %rip, %rdi\n"
    "push $0; .cfi_def_cfa_offset 8\n"
    "movl $1, 0; .cfi_endproc\n"
    ".popsection");

FUNCTION outer(const char *how)
{
	if (!strcmp(how, "store")) inner();
	if (!strcmp(how, "call")) no_function();
	if (!strcmp(how, "registers")) frame_in_rbx();
	if (!strcmp(how, "recurse")) recurse(100);
	if (!strcmp(how, "signal")) raise(SIGUSR1);
}

int main(int count, char **arguments)
{
	stack_top = (char *)arguments;
	sigaction(SIGSEGV, &(struct sigaction){ .sa_sigaction = dump, .sa_flags = SA_SIGINFO }, 0);
	signal(SIGUSR1, handler);
	outer(arguments[1]);
	return 1;
}
"#;

struct Crash {
    executable: Vec<u8>,
    registers: [u64; 17],
    stack: Vec<u8>,
}

impl Crash {
    fn by(how: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("crasher.c"), CRASHER).unwrap();
        let mut gcc = Command::new("gcc");
        gcc.args(["-w", "-g", "-O1", "-static", "crasher.c"]).current_dir(&folder);
        assert!(gcc.status().unwrap().success());

        let program = folder.path().join("a.out");
        let output = Command::new(&program).arg(how).output().unwrap();
        assert!(output.status.success(), "{how}: {}", output.status);
        let (registers, stack) = output.stdout.split_at(17 * 8);
        let (words, _) = registers.as_chunks();
        Self {
            executable: fs::read(program).unwrap(),
            registers: std::array::from_fn(|number| u64::from_le_bytes(words[number])),
            stack: stack.to_vec(),
        }
    }

    /// The functions of its backtrace, the innermost first.
    fn functions(&self) -> Vec<String> {
        let symbols = Symbols::read(&self.executable).unwrap();
        let stack_address = self.registers[7];
        let thread = Thread { registers: self.registers, stack_address, stack: &self.stack };
        let addresses = unwind(&thread, |address| Some((&symbols, address)));
        let frames = addresses.into_iter().flat_map(|address| symbols.frames(address));
        frames.map(|frame| frame.function.unwrap_or("??".to_owned())).collect()
    }
}

#[test]
fn a_walk_reaches_the_entry_point_and_names_inlined_functions() {
    let functions = Crash::by("store").functions();
    assert_eq!(functions[..4], ["store", "inner", "outer", "main"]);
    assert_eq!(functions.last().unwrap(), "_start");
}

#[test]
fn a_call_through_a_bad_pointer_shows_its_caller() {
    assert_eq!(Crash::by("call").functions()[..3], ["??", "outer", "main"]);
}

#[test]
fn a_frame_may_be_kept_in_any_register() {
    let functions = Crash::by("registers").functions();
    assert_eq!(functions[..4], ["return_in_rdi", "frame_in_rbx", "outer", "main"]);
}

#[test]
fn a_walk_ends_at_a_signal_frame() {
    let functions = Crash::by("signal").functions();
    assert_eq!(functions[..3], ["store", "inner", "handler"]);
    assert_eq!(functions.len(), 4, "{functions:?}");
}

#[test]
fn a_walk_ends_at_its_limit_or_with_the_stack() {
    let mut crash = Crash::by("recurse");
    // `store` is inlined, so it shares the first of the 64 frames.
    assert_eq!(crash.functions().len(), 65);
    crash.stack.truncate(8);
    assert_eq!(crash.functions(), ["store", "inner", "recurse"]);
}
