//! What is known about each site of a file.

use std::collections::BTreeSet;

use iced_x86::Register;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::code::Code;
use super::headers;
use super::numbers::Tracer;
use super::plan::{Obstacle, Plan};
use crate::{ElfFile, Result, parse};

/// One `syscall` instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// Its address in the file.
    pub address: u64,
    /// The call numbers that were traced to it.
    pub numbers: BTreeSet<u32>,
    /// Whether it may carry others too.
    pub unknown: bool,
    /// Why it cannot be rewritten, if it cannot.
    pub obstacle: Option<Obstacle>,
}

/// What an executable or a shared library can call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Analysis {
    /// Its sites, by address.
    pub sites: Vec<Site>,
    /// The numbers that were traced to its calls of another file's `syscall()` function. The
    /// site in that function is always unknown, so these need not be all.
    pub passed: BTreeSet<u32>,
}

/// Analyses a file.
pub fn analyze(data: &[u8]) -> Result<Analysis> {
    let file = parse(data)?;
    let code = Code::read(&file)?;
    Ok(Analysis { sites: survey(&file, &code).sites, passed: passed_numbers(&file, &code) })
}

/// Every site of a file, and a plan for each that has no obstacle.
#[derive(Default)]
pub struct Survey {
    pub sites: Vec<Site>,
    pub plans: Vec<Plan>,
}

pub fn survey(file: &ElfFile, code: &Code) -> Survey {
    let can_add_code = headers::can_add_code(file, code.functions.has_unwind_entries());
    let mut tracer = Tracer::new(code);
    let mut survey = Survey::default();
    for &address in &code.sites {
        let traced = tracer.trace(address, Register::RAX);
        let plan = if can_add_code {
            Plan::make(code, address, &traced.numbers)
        } else {
            Err(Obstacle::Layout)
        };
        let mut site =
            Site { address, numbers: traced.numbers, unknown: traced.unknown, obstacle: None };
        match plan {
            Ok(plan) => survey.plans.push(plan),
            Err(obstacle) => site.obstacle = Some(obstacle),
        }
        survey.sites.push(site);
    }
    survey
}

/// The numbers that the file gives to another file's `syscall()`, as the first argument.
fn passed_numbers(file: &ElfFile, code: &Code) -> BTreeSet<u32> {
    let pointers = pointers_to(file, "syscall");
    let mut tracer = Tracer::new(code);
    let mut numbers = BTreeSet::new();
    for call in &code.pointer_calls {
        if pointers.contains(&call.pointer) {
            numbers.extend(tracer.trace(call.address, Register::RDI).numbers);
        }
    }
    numbers
}

/// The places where the dynamic loader stores the address of `function`.
fn pointers_to(file: &ElfFile, function: &str) -> BTreeSet<u64> {
    let mut pointers = BTreeSet::new();
    for (place, relocation) in file.dynamic_relocations().into_iter().flatten() {
        if let RelocationTarget::Symbol(index) = relocation.target()
            && let Some(symbols) = file.dynamic_symbol_table()
            && symbols.symbol_by_index(index).is_ok_and(|symbol| symbol.name() == Ok(function))
        {
            pointers.insert(place);
        }
    }
    pointers
}
